/** `npm run fuzz [-- --seconds N] [NAME…]`: runs each fuzzer whose name contains a NAME, one after another. */
import { spawnSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { built, ROOT } from './support/index.js';

const { values, positionals } = parseArgs({ options: { seconds: { type: 'string' } }, allowPositionals: true });
const seconds = values.seconds ?? '600';
if (!/^[1-9]\d*$/.test(seconds)) throw new Error('--seconds takes a whole number');

const fuzzers = new Map([['hostile-tenant', ['npx', 'tsx', 'test/hostile/main.ts', '--seconds', seconds]]]);
for (const name of readdirSync(built('')).filter((program) => program.endsWith('-fuzzer'))) {
  // The corpus and any failing input stay here between runs.
  const corpus = join(ROOT, 'build/fuzz', name);
  mkdirSync(corpus, { recursive: true });
  fuzzers.set(name, [built(name), `-max_total_time=${seconds}`, `-artifact_prefix=${corpus}-`, corpus]);
}
for (const name of readdirSync(join(ROOT, 'test'), { recursive: true, encoding: 'utf8' })) {
  const file = join(ROOT, 'test', name);
  if (name.endsWith('.test.ts') && readFileSync(file, 'utf8').includes('support/fuzz.js')) {
    fuzzers.set(name, ['npx', 'vitest', 'run', ...(name.endsWith('.long.test.ts') ? ['--mode', 'long'] : []), file]);
  }
}

const chosen = [...fuzzers].filter(
  ([name]) => positionals.length === 0 || positionals.some((part) => name.includes(part)),
);
if (chosen.length === 0) throw new Error(`no such fuzzer; there are: ${[...fuzzers.keys()].join(', ')}`);

const outcomes = chosen.map(([name, [program, ...args]]) => {
  console.log(`\n== ${name}`);
  const env = { ...process.env, VERBWAY_FUZZ_SECONDS: seconds };
  return { name, passed: spawnSync(program, args, { cwd: ROOT, env, stdio: 'inherit' }).status === 0 };
});
for (const { name, passed } of outcomes) console.log(`${passed ? 'passed' : 'FAILED'}  ${name}`);
process.exitCode = outcomes.every(({ passed }) => passed) ? 0 : 1;
