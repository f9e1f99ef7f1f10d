/** The long run of the hostile tenant. Usage: main.ts [--seconds N] [--seed N] */
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { withScope } from '../support/index.js';
import { MISDEEDS } from './misdeeds.js';
import { Random } from './random.js';
import { residentBytes, Siege } from './siege.js';

const ALONE_MS = 3000;
const REPORT_MS = 30_000;

const { values } = parseArgs({ options: { seconds: { type: 'string' }, seed: { type: 'string' } } });
const seconds = Number(values.seconds ?? 600);
const seed = Number(values.seed ?? Date.now() % 1_000_000);
if (!(seconds > 0) || !Number.isInteger(seed)) throw new Error('--seconds and --seed take numbers');

await withScope(async (scope) => {
  console.log(`hostile tenant: ${seconds} s, --seed ${seed}`);
  const siege = await Siege.start(scope);
  const random = new Random(seed);
  const victimRate = async (during: () => Promise<unknown>) => {
    const [bytes, start] = [siege.traffic.progress.bytes, performance.now()];
    await during();
    return `${((siege.traffic.progress.bytes - bytes) / (performance.now() - start) / 1000).toFixed(0)} MB/s`;
  };
  console.log(`victim alone: ${await victimRate(() => sleep(ALONE_MS))}`);

  const end = performance.now() + seconds * 1000;
  let count = 0;
  while (performance.now() < end) {
    const pause = Math.min(end, performance.now() + REPORT_MS);
    const rate = await victimRate(async () => {
      for (; performance.now() < pause; count++) await siege.commit(random.pick(Object.keys(MISDEEDS)), random.word());
    });
    const resident = (residentBytes(siege.router) / 2 ** 20).toFixed(0);
    console.log(`${count} misdeeds; victim ${rate}; router ${resident} MiB resident`);
  }
  console.log(`passed: the victim checked ${await siege.finish()} rounds`);
});
