import { beforeAll, describe, expect, it } from 'vitest';
import { usageOf } from '../clients/raw-device.js';
import { connect, freshPort, Shell } from '../cm/shell.js';
import { Streams } from '../paths/streams.js';
import { built, eventually, needs, oneHost, pairWith, type Router, type SitePair } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';
import { restart } from './restart.js';

/** A QP with this timeout gives up after 200 ms of silence. */
const HASTY = 8;

describe.runIf(needs('userns'))('a restart of the router', () => {
  const scope = suiteScope();
  let hosts: SitePair & { router: Router };
  let router: Router;
  beforeAll(async () => {
    hosts = await oneHost(scope);
    router = hosts.router;
  });

  async function tenant(name: string, spec: object = {}) {
    await router.api('PUT', `/v1/tenants/${name}`, spec);
    return pairWith(hosts, { tenant: name });
  }

  it('is a pause for every kind of object, with the same quota in use afterwards', async () => {
    const [kept, switched, direct] = await Promise.all([
      tenant('kept'),
      tenant('switched', { qos: { messageRate: 5000 } }),
      tenant('direct'),
    ]);
    const keeper = kept.server.start([built('keeper')]);
    const [traffic, streams] = await Promise.all([
      Traffic.start(switched, { program: 'streams', timeout: HASTY }),
      Streams.start(direct, router, 'direct'),
      keeper.printed(/ready/),
    ]);
    const before = await usageOf(router, 'kept');
    expect(before).toMatchObject({ contexts: 2, qps: 1, srqs: 1, mws: 1, ahs: 1, mrs: 1, multicastAttachments: 1 });

    // Its control calls wait, and the direct channel runs on.
    await restart(router, 'SIGKILL', async () => {
      keeper.write('\n');
      await streams.traffic.advances(20);
    });
    await keeper.printed(/round 1/);
    await eventually(async () => expect(await usageOf(router, 'kept')).toEqual(before));
    await traffic.advances(5);
    await traffic.finish();

    // The new router can take the channel away.
    await router.api('PUT', '/v1/tenants/direct', { direct: false });
    await streams.take('switch');
    await streams.finish();
    keeper.child.stdin?.end();
    await keeper.succeeded();
    expect(keeper.stderr + traffic.requester.stderr).toBe('');
  });

  it('keeps what a stopped process has, and cleans up after a dead one', async () => {
    const pair = await tenant('absent');
    const { address } = pair.server;
    const [sleeper, victim, rival, caller] = await Promise.all(
      [pair.server, pair.server, pair.server, pair.client].map(Shell.start),
    );
    const [sleeperPort, victimPort] = [freshPort(), freshPort()];
    await sleeper.listen(sleeperPort);
    await victim.listen(victimPort);
    const toSleeper = await connect(sleeper, caller, address, sleeperPort);
    const toVictim = await connect(victim, caller, address, victimPort);
    const halfWay = await caller.dial(address, sleeperPort, 'before');
    const request = await sleeper.event('CONNECT_REQUEST', { data: 'before' });

    sleeper.program.signalGroup('SIGSTOP');
    await restart(router, 'SIGTERM', () => victim.program.stop('SIGKILL'));
    await caller.event('DISCONNECTED', { slot: toVictim.active });
    await rival.listen(victimPort);
    expect(await rival.attempt('bind', await rival.create(), '::', sleeperPort)).toMatchObject({
      error: 'EADDRNOTAVAIL',
    });
    await caller.dial(address, sleeperPort, 'meanwhile');

    sleeper.program.signalGroup('SIGCONT');
    await sleeper.event('CONNECT_REQUEST', { data: 'meanwhile' });
    await sleeper.call('qp', request.slot);
    await sleeper.call('accept', request.slot, '', 1);
    await caller.event('ESTABLISHED', { slot: halfWay });
    await sleeper.event('ESTABLISHED', { slot: request.slot });
    await caller.call('send', toSleeper.active, 'unharmed');
    expect(await sleeper.call('receive', toSleeper.passive)).toMatchObject({ data: 'unharmed' });

    await Promise.all([sleeper, rival, caller].map(({ program }) => program.stop()));
    await eventually(async () => expect(await usageOf(router, 'absent')).toEqual({}));
  });

  it('is made by `verbway restart`, for which `drain` awaits only `mapped` memory', async () => {
    const pair = await tenant('planned', { qos: { messageRate: 1000 } });
    const traffic = await Traffic.start(pair, { timeout: HASTY });
    const mapped = pair.server.start([built('crowd'), '1'], { memory: 'mapped', flags: ['--ip', '10.9.0.1'] });
    await mapped.printed(/ready/);
    const drain = router.cli(['drain']);
    await drain.printed(/1 still connected/);
    await mapped.stop();
    expect(await drain.succeeded()).toContain('2 will only pause');

    const { startedAt } = await router.api('GET', '/v1/status');
    await restart(router, 'verbway restart');
    expect(await router.api('GET', '/v1/status')).not.toMatchObject({ startedAt });
    await traffic.advances(5);
    await traffic.finish();
  });
});
