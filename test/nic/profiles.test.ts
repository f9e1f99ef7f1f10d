// The NIC path on each profile of the strict test device, under the sanitizers.
import { beforeAll, describe, expect, it } from 'vitest';
import { Siege } from '../hostile/siege.js';
import { EXCEPTIONS } from '../semantics/exceptions.js';
import { CASES, SemanticsRunner } from '../semantics/runner.js';
import { needs, SANITIZED_BUILD, sanitizedInstallation } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { NIC_MISDEEDS } from './misdeeds.js';
import { PROFILES, strictHost } from './strict-fabric.js';

const WITH_UC = /^uc_/;
const WITH_SRQ = /srq|^each_asynchronous_event|^objects_in_use/;
const WITH_ATOMICS =
  /atomic|^a_(wrong_rkey|range_|region_without|region_of_another|deregistered).*is_refused$|^random_sequences|every_opcode|^threads_share/;
/** The cases that need what the device lacks. devices.test.ts checks that those things are refused. */
const BEYOND: Record<string, RegExp[]> = { bnxt_re: [WITH_UC], irdma: [WITH_UC, WITH_SRQ, WITH_ATOMICS] };

describe.runIf(needs(SANITIZED_BUILD)).each(PROFILES)('the NIC path on %s', (profile) => {
  const scope = suiteScope();
  let host: Awaited<ReturnType<typeof strictHost>>;
  let runner: SemanticsRunner;
  beforeAll(async () => {
    host = await strictHost(scope, profile, { installation: sanitizedInstallation(scope) });
    runner = new SemanticsRunner(scope, host);
  });

  const runs = (name: string) =>
    (EXCEPTIONS.nic[name]?.includes('Soft-RoCE') ?? true) && !BEYOND[profile]?.some((words) => words.test(name));
  for (const name of CASES.filter(runs)) it(name.replaceAll('_', ' '), () => runner.run(name), 180_000);

  it('withstands a hostile tenant', async () => {
    const siege = await Siege.on(scope, host, 'nic', NIC_MISDEEDS);
    const names = Object.keys(NIC_MISDEEDS);
    for (const [index, name] of names.entries()) {
      await siege.commit(name, index);
      await siege.settle();
    }
    expect([...siege.completed.keys()]).toEqual(expect.arrayContaining(names.slice(-5)));
    expect(await siege.finish()).toBeGreaterThan(7);
  });
});
