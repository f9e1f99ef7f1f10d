import { describe, expect, it } from 'vitest';
import { needs } from '../support/index.js';
import { testScope } from '../support/vitest.js';
import { MISDEEDS } from './misdeeds.js';
import { Siege } from './siege.js';

describe.runIf(needs('userns'))('a hostile tenant', () => {
  it("leaves another tenant's traffic, memory and secrets alone, and leaks nothing", async () => {
    const siege = await Siege.start(testScope());
    const names = Object.keys(MISDEEDS);
    for (const [index, name] of [...names, ...names].entries()) {
      await siege.commit(name, index);
      await siege.settle();
    }
    expect([...siege.completed.keys()].sort()).toEqual(names.sort());
    expect(await siege.finish()).toBeGreaterThan(7);
  });
});
