import { describe, expect, it } from 'vitest';
import { needs, SANITIZED_BUILD, sanitizedInstallation } from '../support/index.js';
import { testScope } from '../support/vitest.js';
import { MISDEEDS } from './misdeeds.js';
import { Siege } from './siege.js';

const BUILDS = ['shipped', ...(needs(SANITIZED_BUILD) ? ['sanitized'] : [])];

describe.runIf(needs('userns')).each(BUILDS)('a hostile tenant of the %s router', (build) => {
  it("leaves another tenant's traffic, memory and secrets alone, and leaks nothing", async () => {
    const scope = testScope();
    const siege = await Siege.start(scope, build === 'sanitized' ? { installation: sanitizedInstallation(scope) } : {});
    const names = Object.keys(MISDEEDS);
    for (const [index, name] of [...names, ...names].entries()) {
      await siege.commit(name, index);
      await siege.settle();
    }
    expect([...siege.completed.keys()].sort()).toEqual(names.sort());
    expect(await siege.finish()).toBeGreaterThan(7);
  });
});
