// usage: npm run bench -- [SUITE...] [--only REGEX] [--rounds N] [--json] [--chart FILE] [--hardware]
import { spawnSync } from 'node:child_process';
import { readdirSync, writeFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { withScope } from '../support/index.js';
import { chart, type Result, table } from './report.js';
import type { Probe, Row, Suite } from './row.js';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    only: { type: 'string', default: '' },
    rounds: { type: 'string', default: '3' },
    json: { type: 'boolean' },
    chart: { type: 'string' },
    hardware: { type: 'boolean' },
  },
});

if (values.hardware && !process.env.VERBWAY_TEST_DEVICES) {
  const again = ['test/hardware/with-devices', process.execPath, '--import', 'tsx', ...process.argv.slice(1)];
  const script = 'deploy/setup.sh hardware >&2 && exec "$@"';
  process.exit(spawnSync('sh', ['-c', script, 'sh', ...again], { stdio: 'inherit' }).status ?? 1);
}

function median(runs: number[]) {
  const sorted = runs.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** The machine's speed changes within seconds, so a ratio is the median of those between neighbouring runs. */
async function measure(suite: string, rows: Row[]): Promise<Result[]> {
  const runs = rows.map(() => ({ own: [] as number[], base: [] as number[] }));
  for (let round = 0; round < Number(values.rounds); round++) {
    for (const [index, { probe, baseline }] of rows.entries()) {
      const { own, base } = runs[index];
      if (baseline) base.push(await baseline.measure());
      own.push(await probe.measure());
      console.error(`${suite}: ${probe.name}: ${own.at(-1)} ${probe.unit}${baseline ? ` against ${base.at(-1)}` : ''}`);
    }
  }
  const summary = ({ name }: Probe, figures: number[]) => ({ name, runs: figures, median: median(figures) });
  return rows.map(({ probe, baseline }, index) => {
    const { own, base } = runs[index];
    const ratio = baseline && median(own.map((figure, round) => figure / base[round]));
    return { suite, ...summary(probe, own), unit: probe.unit, baseline: baseline && summary(baseline, base), ratio };
  });
}

const known = readdirSync(new URL('suites', import.meta.url)).map((file) => file.replace('.ts', ''));
const chosen =
  positionals.length > 0 ? positionals : known.filter((name) => (name === 'hardware') === !!values.hardware);
const unknown = chosen.filter((name) => !known.includes(name));
if (unknown.length > 0) throw new Error(`no suite ${unknown.join(', ')}; there are: ${known.join(', ')}`);

const results: Result[] = [];
for (const name of chosen) {
  const suite: Suite = (await import(`./suites/${name}.js`)).default;
  const wanted = (row: Row) => new RegExp(values.only).test(row.probe.name);
  try {
    const measured = await withScope(async (scope) => measure(name, (await suite(scope)).filter(wanted)));
    results.push(...measured);
    if (!values.json && measured.length > 0) console.log(`\n### ${name}\n\n${table(measured)}`);
  } catch (error) {
    console.error(`${name} failed:`, error);
    process.exitCode = 1;
  }
}
if (values.json) console.log(JSON.stringify(results, null, 2));
if (values.chart) writeFileSync(values.chart, chart(results));
