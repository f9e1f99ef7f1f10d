import { constants } from 'node:os';
import { describe, expect, it } from 'vitest';
import { leaseRegions } from '../../router/protocol/commands/verbs.js';
import { PortState } from '../../router/protocol/constants.js';
import { eventually, needs } from '../support/index.js';
import { testScope } from '../support/vitest.js';
import { expectRefusal, routerFixture } from './fixture.js';
import { Puppet } from './puppet.js';
import { usageOf } from './raw-device.js';
import { MEMORY_BYTES } from './raw-transport.js';

const { ENOMEM } = constants.errno;
const PAGE = 4096;

describe.runIf(needs('userns'))('what a library answers without the router', () => {
  const fixture = routerFixture();

  async function processes(count: number, quota: object = {}) {
    const tenant = await fixture.tenant({ quota });
    const place = await fixture.place(tenant);
    const scope = testScope();
    return {
      tenant,
      place,
      puppets: Array.from({ length: count }, () => new Puppet(scope, place)),
      setQuota: (changed: object) => fixture.router.api('PUT', `/v1/tenants/${tenant}`, { quota: changed }),
      async registered() {
        const { mrs = 0, registeredBytes = 0 } = await usageOf(fixture.router, tenant);
        return [mrs, registeredBytes];
      },
    };
  }

  async function whileRouterIsStopped<T>(work: () => Promise<T>) {
    fixture.router.program.signalGroup('SIGSTOP');
    return work().finally(() => fixture.router.program.signalGroup('SIGCONT'));
  }

  describe.each([
    ['mrs', 1],
    ['registeredBytes', PAGE],
  ])('quota.%s', (name, each) => {
    it('holds exactly across processes, whatever each has spare', async () => {
      const { tenant, puppets, registered } = await processes(3, { [name]: 200 * each });
      const [first, second, third] = puppets;
      expect(await first.ask('register', 30, PAGE)).toEqual([30, 0]);
      expect(await second.ask('register', 1, PAGE)).toEqual([1, 0]);
      expect(await third.ask('register', 500, PAGE)).toEqual([169, ENOMEM]);
      expect(await registered()).toEqual([200, 200 * PAGE]);
      const figures = `${200 * each} of ${200 * each} in use, ${each} more wanted`;
      const message = `tenant ${tenant} is at its quota of ${name} (${figures}); release some, or ask the operator to raise quota.${name}`;
      for (const puppet of puppets) {
        expect(await puppet.ask('register', 1, PAGE)).toEqual([0, ENOMEM]);
        await eventually(() => expect(puppet.program.stderr).toContain(message));
      }
      await first.ask('deregister', 7);
      expect(await second.ask('register', 500, PAGE)).toEqual([7, ENOMEM]);
      expect(await first.ask('register', 1, PAGE)).toEqual([0, ENOMEM]);
    });

    it('holds exactly when they all register at once', async () => {
      const { puppets, registered } = await processes(3, { [name]: 1000 * each });
      const counts = await Promise.all(puppets.map((puppet) => puppet.ask('register', 1001, PAGE)));
      expect(counts.reduce((sum, [count]) => sum + count, 0)).toBe(1000);
      expect(await registered()).toEqual([1000, 1000 * PAGE]);
    });

    it('once lowered refuses the next registration, even after a deregistration', async () => {
      const { puppets, registered, setQuota } = await processes(1);
      const [puppet] = puppets;
      await puppet.ask('register', 10, PAGE);
      await setQuota({ [name]: 5 * each });
      expect(await registered()).toEqual([10, 10 * PAGE]);
      await puppet.ask('deregister', 1);
      expect(await puppet.ask('register', 1, PAGE)).toEqual([0, ENOMEM]);
      await puppet.ask('deregister', 1);
      expect(await puppet.ask('register', 1, PAGE)).toEqual([0, ENOMEM]);
      await puppet.ask('deregister', 5);
      expect(await puppet.ask('register', 9, PAGE)).toEqual([2, ENOMEM]);
      await setQuota({});
      expect(await puppet.ask('register', 9, PAGE)).toEqual([9, 0]);
    });
  });

  it('usage shows what is registered and not what is spare, and an exit gives back both', async () => {
    const { tenant, puppets, registered } = await processes(2);
    await puppets[0].ask('register', 1, 100);
    expect(await registered()).toEqual([1, 100]);
    await whileRouterIsStopped(async () => expect(await puppets[0].ask('register', 20, 1000)).toEqual([20, 0]));
    await puppets[1].ask('register', 3, 7);
    await puppets[0].ask('deregister', 5);
    expect(await registered()).toEqual([19, 15_121]);
    await puppets[0].program.stop('SIGKILL');
    await eventually(async () => expect(await registered()).toEqual([3, 21]));
    puppets[1].program.child.stdin?.end();
    await fixture.holds(tenant, {});
  });

  it('a re-registration is charged its change, or refused whole', async () => {
    const { puppets, registered } = await processes(1, { registeredBytes: 10 * PAGE });
    await puppets[0].ask('register', 2, PAGE);
    for (const [length, errno, total] of [
      [9 * PAGE + 1, ENOMEM, 2 * PAGE],
      [9 * PAGE, 0, 10 * PAGE],
      [100, 0, PAGE + 100],
    ]) {
      expect(await puppets[0].ask('resize', length)).toEqual([errno]);
      expect(await registered()).toEqual([2, total]);
    }
  });

  it('a board full of nonsense moves no more than its own process was charged', async () => {
    const { place, puppets, registered } = await processes(1, { mrs: 100 });
    await puppets[0].ask('register', 40, PAGE);
    const liar = await fixture.open(place);
    for (const nonsense of [2n ** 63n - 1n, -(2n ** 63n), -1n, 2n ** 53n + 1n, 1n - 2n ** 62n, 2n ** 62n, 61n]) {
      liar.rings.spare.fill(nonsense);
      const [regions, bytes] = await registered();
      expect([regions >= 40 && regions <= 100, bytes >= 40 * PAGE && Number.isSafeInteger(bytes)]).toEqual([
        true,
        true,
      ]);
      await liar.register(0, MEMORY_BYTES);
    }
    await expectRefusal(liar.call(leaseRegions, { regions: 1, bytes: 2n ** 64n - 1n }), 'EINVAL');
    liar.rings.spare.fill(2n ** 40n);
    liar.close();
    await eventually(async () => expect(await registered()).toEqual([40, 40 * PAGE]));
    await eventually(async () => (await usageOf(fixture.router, place.endpoint.tenant)).clients === 1);
    expect(await puppets[0].ask('register', 100, PAGE)).toEqual([60, ENOMEM]);
  });

  it('queries are kept, until a quota or the port changes', async () => {
    const { place, puppets, setQuota } = await processes(1, { qps: 100 });
    const expectAnswers = async (...answers: number[]) => {
      expect(await puppets[0].ask('query')).toEqual(answers);
      expect(await whileRouterIsStopped(() => puppets[0].ask('query'))).toEqual(answers);
    };
    await expectAnswers(100, PortState.ACTIVE);
    await setQuota({ qps: 7 });
    await expectAnswers(7, PortState.ACTIVE);
    for (const portDown of [true, false]) {
      await fixture.router.api('PUT', `/v1/endpoints/${place.endpoint.id}/faults`, { portDown });
      await expectAnswers(7, portDown ? PortState.DOWN : PortState.ACTIVE);
    }
  });
});
