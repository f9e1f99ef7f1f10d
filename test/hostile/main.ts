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
  const victimMegabytes = async (during: () => Promise<unknown>) => {
    const [bytes, start] = [siege.traffic.progress.bytes, performance.now()];
    await during();
    return (siege.traffic.progress.bytes - bytes) / (performance.now() - start) / 1000;
  };

  let count = 0;
  const misbehave = async (milliseconds: number) => {
    for (const end = performance.now() + milliseconds; performance.now() < end; count++) {
      await siege.commit(random.pick(Object.keys(MISDEEDS)), random.word());
    }
  };
  // The two are measured in turn, so that a slow spell of the machine falls on both.
  const totals = { alone: 0, besieged: 0 };
  for (let leftMs = seconds * 1000; leftMs > 0; leftMs -= REPORT_MS) {
    const alone = await victimMegabytes(() => sleep(ALONE_MS));
    const besieged = await victimMegabytes(() => misbehave(Math.min(leftMs, REPORT_MS)));
    await siege.settle();
    totals.alone += alone;
    totals.besieged += besieged;
    const resident = (residentBytes(siege.router) / 2 ** 20).toFixed(0);
    console.log(
      `${count} misdeeds; victim ${besieged.toFixed(0)} MB/s, alone ${alone.toFixed(0)}; router ${resident} MiB resident`,
    );
  }
  const share = totals.besieged / (totals.alone / 2);
  console.log(`the victim had ${share.toFixed(2)}× its fair share, which is half of its rate alone`);
  console.log(`passed: the victim checked ${await siege.finish()} rounds`);
});
