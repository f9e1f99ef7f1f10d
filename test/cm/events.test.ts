import { constants } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, describe, expect, it } from 'vitest';
import { built, eventually, needs, oneHost, pairWith, type SitePair, twoHosts } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';
import { connect, freshPort, idsHeld, OPTION, QP_STATE, Shell } from './shell.js';

const { ETIMEDOUT } = constants.errno;
const LAYOUTS = { 'one host': oneHost, 'two hosts': twoHosts };

let lastTenant = 0;

/** Two processes in a tenant of their own, so that no test sees another's events. */
async function shells(hosts: SitePair, tenant = `case-${++lastTenant}`) {
  const pair = pairWith(hosts, { tenant });
  const [server, client] = await Promise.all([Shell.start(pair.server), Shell.start(pair.client)]);
  return { server, client, ip: hosts.server.address, port: freshPort() };
}

describe.runIf(needs('userns', 'etcd')).each(Object.entries(LAYOUTS))('rdma_cm on %s', (_, layout) => {
  const scope = suiteScope();
  let hosts: SitePair;
  let server: Shell;
  let client: Shell;
  let ip: string;
  beforeAll(async () => {
    hosts = await layout(scope);
    ({ server, client, ip } = await shells(hosts));
  });

  it('carries private data, depths and addresses, then data, and disconnects both ends', async () => {
    const port = freshPort();
    const listener = await server.listen(port);
    const active = await client.route(ip, port);
    await client.call('option', active, '', 96, OPTION.tos);
    await client.call('option', active, '', 16, OPTION.ackTimeout);
    await client.call('qp', active);
    expect(await client.attempt('connect', active, 'x'.repeat(57), 3)).toEqual({ error: 'EINVAL' });
    await client.call('connect', active, 'x'.repeat(56), 3);
    const { slot: passive } = await server.event('CONNECT_REQUEST', { data: 'x'.repeat(56), responderResources: 3 });
    await server.call('qp', passive);
    await server.call('accept', passive, 'y'.repeat(196), 1);
    await client.event('ESTABLISHED', { data: 'y'.repeat(196) });
    await server.event('ESTABLISHED', { slot: passive });

    const near = await client.call('describe', active);
    expect(near).toMatchObject({ localIp: hosts.client.address, remoteIp: ip, remotePort: port });
    expect(near).toMatchObject({ qpState: QP_STATE.rts, timeout: 16, trafficClass: 96 });
    const far = { localIp: ip, remoteIp: near.localIp, remotePort: near.localPort, destQpNum: near.qpNum };
    expect(await server.call('describe', passive)).toMatchObject(far);
    await client.call('send', active, 'hello');
    expect(await server.call('receive', passive)).toMatchObject({ status: 0, data: 'hello' });

    await server.call('disconnect', passive);
    await client.event('DISCONNECTED', { slot: active, status: 0 });
    expect(await server.call('readable')).toMatchObject({ readable: false });
    await client.call('disconnect', active);
    await server.event('DISCONNECTED', { slot: passive, status: 0 });
    expect(await client.call('describe', active)).toMatchObject({ qpState: QP_STATE.error });
    await client.destroy(active);
    await server.destroy(passive, listener);
  });

  it('lets the program manage its QPs: CONNECT_RESPONSE, rdma_init_qp_attr, rdma_establish', async () => {
    const port = freshPort();
    const listener = await server.listen(port);
    const active = await client.route(ip, port);
    await client.call('connect', active, '', 1, 111);
    expect(await client.attempt('attributes', active, '', QP_STATE.rtr)).toEqual({ error: 'EINVAL' });
    const { slot: passive } = await server.event('CONNECT_REQUEST', { qpNum: 111 });
    const toClient = await server.call('attributes', passive, '', QP_STATE.rtr);
    expect(toClient).toMatchObject({ destQpNum: 111, dgid: `::ffff:${hosts.client.address}` });
    await server.call('accept', passive, '', 1, 222);
    await client.event('CONNECT_RESPONSE', { qpNum: 222 });
    expect(await client.call('attributes', active, '', QP_STATE.rts)).toMatchObject({ psn: toClient.psn });
    await client.call('establish', active);
    await server.event('ESTABLISHED');
    await client.destroy(active);
    await server.event('DISCONNECTED');
    await server.destroy(passive, listener);
  });

  it('gives ADDR_ERROR for an unknown address, and the id can try another', async () => {
    const slot = await client.create();
    await client.call('resolve', slot, '10.77.0.99', 1, 1);
    await client.event('ADDR_ERROR', { status: -ETIMEDOUT });
    expect(await client.call('describe', slot)).toMatchObject({ remoteIp: '10.77.0.99', remotePort: 1 });
    await client.call('resolve', slot, ip, 1, 3000);
    await client.event('ADDR_RESOLVED');
    await client.destroy(slot);
  });

  it('gives REJECTED with reason 8 without a listener, and 28 with the data of rdma_reject', async () => {
    const port = freshPort();
    const early = await client.dial(ip, port);
    await client.event('REJECTED', { slot: early, status: 8 });
    expect(await client.call('describe', early)).toMatchObject({ qpState: QP_STATE.error });
    const listener = await server.listen(port);
    const refused = await client.dial(ip, port);
    const { slot } = await server.event('CONNECT_REQUEST');
    await server.call('reject', slot, 'busy');
    await client.event('REJECTED', { slot: refused, status: 28, data: 'busy', dataBytes: 148 });
    await client.destroy(early, refused);
    await server.destroy(slot, listener);
  });

  it('tells the passive side when the caller gives up', async () => {
    const port = freshPort();
    const listener = await server.listen(port);
    const active = await client.dial(ip, port);
    const { slot } = await server.event('CONNECT_REQUEST');
    await client.destroy(active);
    await server.event('REJECTED', { slot, status: 4 });
    expect(await server.attempt('accept', slot, '', 1, 5)).toEqual({ error: 'EINVAL' });
    await server.destroy(slot, listener);
  });

  it('holds requests beyond the backlog until there is room, and rejects the unseen with the listener', async () => {
    const port = freshPort();
    const listener = await server.listen(port, { backlog: 1 });
    const callers = [];
    for (const name of ['first', 'second', 'third', 'fourth']) callers.push(await client.dial(ip, port, name));
    const first = await server.event('CONNECT_REQUEST', { data: 'first' });
    const second = await server.event('CONNECT_REQUEST', { data: 'second' });
    await server.destroy(listener);
    await client.event('REJECTED', { slot: callers[2] });
    await client.event('REJECTED', { slot: callers[3], status: 8 });
    expect(await server.call('readable')).toMatchObject({ readable: false });
    await server.destroy(first.slot, second.slot);
    await client.event('REJECTED', { slot: callers[0], status: 28 });
    await client.event('REJECTED', { slot: callers[1], status: 28 });
    await client.destroy(...callers);
  });

  it('keeps room in the backlog for a program that takes requests and answers none', async () => {
    const port = freshPort();
    const listener = await server.listen(port, { backlog: 5 });
    const callers = [];
    const taken = [];
    for (let count = 0; count < 13; count++) callers.push(await client.dial(ip, port, `${count}`));
    for (const index of callers.keys()) taken.push((await server.event('CONNECT_REQUEST', { data: `${index}` })).slot);
    await server.destroy(listener);
    const last = taken.at(-1);
    await server.call('accept', last, '', 1, 5);
    await client.event('ESTABLISHED', { slot: callers.at(-1) });
    await server.event('ESTABLISHED', { slot: last });
    await server.destroy(...taken);
    await client.destroy(...callers);
  });

  it.each([true, false])('acknowledges what a parting receiver took, with direct: %s', async (direct) => {
    const tenant = `case-${++lastTenant}`;
    await hosts.server.router.api('PUT', `/v1/tenants/${tenant}`, { direct });
    const pair = pairWith(hosts, { tenant });
    const command = [built('cm-parting'), '1', '100'];
    const receiver = pair.server.start(command);
    await receiver.printed(/listening/);
    expect(await pair.client.run([...command, ip])).toBe('');
    await receiver.succeeded();
  });

  it('shows a disconnection after the acknowledgements that it overtook', async () => {
    const tenant = `case-${++lastTenant}`;
    const { server, client, port } = await shells(hosts, tenant);
    await server.listen(port);
    const { active, passive } = await connect(server, client, ip, port);
    const { router } = hosts.server;
    const { id } = (await router.api('GET', '/v1/endpoints')).find(
      (endpoint) => endpoint.tenant === tenant && endpoint.addresses.includes(ip),
    );
    await router.api('PUT', `/v1/endpoints/${id}/faults`, { delayMicroseconds: 100_000 });
    await client.call('post', active);
    await Promise.all([server.call('receive', passive), server.call('disconnect', passive)]);
    await client.event('DISCONNECTED');
    await client.call('disconnect', active);
    expect(await client.call('sent', active)).toMatchObject({ status: 0 });
  });

  it('looks up datagram services, and ends failures in UNREACHABLE', async () => {
    const port = freshPort();
    const stream = await server.listen(port);
    const early = await client.dial(ip, port, '', 'udp');
    await client.event('UNREACHABLE', { slot: early, status: 1 });
    const listener = await server.listen(port, { space: 'udp' });
    const refused = await client.dial(ip, port, '', 'udp');
    const { slot } = await server.event('CONNECT_REQUEST', { dataBytes: 180 });
    await server.call('reject', slot);
    await client.event('UNREACHABLE', { slot: refused, status: 2 });
    const active = await client.dial(ip, port, '', 'udp');
    const passive = await server.answer('here');
    await client.event('ESTABLISHED', { slot: active, data: 'here' });
    await client.call('send', active, 'datagram');
    expect(await server.call('receive', passive)).toMatchObject({ status: 0, data: 'datagram' });
    await client.destroy(early, refused, active);
    await server.destroy(slot, passive, listener, stream);
  });

  it('keeps two tenants with the same addresses and port apart, and tells of a killed peer', async () => {
    const port = freshPort();
    const tenants = await Promise.all([shells(hosts, 'red'), shells(hosts, 'blue')]);
    const links = [];
    for (const tenant of tenants) await tenant.server.listen(port, { ip });
    for (const tenant of tenants) links.push({ ...tenant, ...(await connect(tenant.server, tenant.client, ip, port)) });
    for (let round = 0; round < 5; round++) {
      await Promise.all(links.map((link, index) => link.client.call('send', link.active, `${index}:${round}`)));
      const received = await Promise.all(links.map((link) => link.server.call('receive', link.passive)));
      expect(received.map(({ data }) => data)).toEqual([`0:${round}`, `1:${round}`]);
    }

    const [red, blue] = links;
    const waiting = await red.client.dial(ip, port);
    await red.server.event('CONNECT_REQUEST');
    await red.server.program.stop('SIGKILL');
    const nextEvent = () => red.client.call('event', 0, '', 0, 60_000);
    expect([await nextEvent(), await nextEvent()].sort((one, other) => one.slot - other.slot)).toMatchObject([
      { event: 'DISCONNECTED', slot: red.active },
      { event: 'REJECTED', slot: waiting },
    ]);
    await blue.client.call('send', blue.active, 'unharmed');
    expect(await blue.server.call('receive', blue.passive)).toMatchObject({ data: 'unharmed' });
    await blue.client.program.stop('SIGKILL');
    await blue.server.event('DISCONNECTED', { slot: blue.passive });
  });
});

describe.runIf(needs('userns'))('one endpoint', () => {
  const scope = suiteScope();
  let hosts: SitePair;
  let shell: Shell;
  beforeAll(async () => {
    hosts = await oneHost(scope);
    shell = await Shell.start(hosts.server);
  });

  it('binds as the kernel does', async () => {
    const bind = async (ip: string, port: number, ...options: number[]) => {
      const slot = await shell.create();
      for (const option of options) await shell.call('option', slot, '', 1, option);
      return { slot, ...(await shell.attempt('bind', slot, ip, port)) };
    };
    const own = hosts.server.address;
    expect(await bind(hosts.client.address, 1)).toMatchObject({ error: 'EADDRNOTAVAIL' });
    const wildcard = await shell.call('describe', (await bind('0.0.0.0', 0)).slot);
    expect(wildcard.hasDevice).toBe(false);
    expect(wildcard.localPort).toBeGreaterThanOrEqual(32768);
    expect(await bind(own, wildcard.localPort)).toMatchObject({ error: 'EADDRNOTAVAIL' });
    expect(await bind('::', wildcard.localPort)).toMatchObject({ error: 'EADDRNOTAVAIL' });
    expect(await bind('::', wildcard.localPort, OPTION.familyOnly)).toMatchObject({ error: '' });

    const late = await bind('::', 81);
    for (const option of [OPTION.familyOnly, OPTION.reuseAddress]) await shell.call('option', late.slot, '', 1, option);
    await shell.call('listen', late.slot);
    expect(await bind(own, 81)).toMatchObject({ error: '' });
    expect(await shell.attempt('option', late.slot, '', 0, OPTION.familyOnly)).toEqual({ error: 'EINVAL' });

    const first = await bind(own, 80, OPTION.reuseAddress);
    const second = await bind(own, 80, OPTION.reuseAddress);
    expect(await shell.call('describe', second.slot)).toMatchObject({ hasDevice: true, localPort: 80 });
    expect(await bind(own, 80)).toMatchObject({ error: 'EADDRINUSE' });
    expect(await shell.attempt('listen', first.slot)).toEqual({ error: 'EADDRINUSE' });
    await shell.destroy(second.slot);
    await shell.call('listen', first.slot);
    expect(await bind(own, 80, OPTION.reuseAddress)).toMatchObject({ error: 'EADDRINUSE' });
  });

  it("takes an id's pending events along when it migrates or is destroyed", async () => {
    const slot = await shell.create();
    await shell.call('resolve', slot, '127.0.0.1', 1, 3000);
    expect(await shell.call('readable', 0, '', 0, 60_000)).toMatchObject({ readable: true });
    await shell.call('migrate', slot, '', 1);
    expect(await shell.attempt('event')).toEqual({ readable: false, error: 'EAGAIN' });
    await shell.event('ADDR_RESOLVED', { slot }, 1);
    await shell.call('route', slot);
    await shell.destroy(slot);
    expect(await shell.attempt('event', 0, '', 1)).toEqual({ readable: false, error: 'EAGAIN' });
  });

  it('gives edge-triggered epoll an edge for each event, and is readable exactly while there are some', async () => {
    const own = await Shell.start(hosts.server);
    for (let count = 0; count < 3; count++) {
      expect(await own.call('edge')).toMatchObject({ edge: false });
      await own.call('resolve', await own.create(), '127.0.0.1', 1, 3000);
      expect(await own.call('edge', 0, '', 0, 5000)).toMatchObject({ edge: true });
    }
    for (let count = 0; count < 3; count++) await own.event('ADDR_RESOLVED', { readable: true });
    expect(await own.attempt('event')).toEqual({ readable: false, error: 'EAGAIN' });
  });

  it('holds nothing in the process once the last channel and id have gone, and starts again', async () => {
    const own = await Shell.start(hosts.server);
    const port = freshPort();
    const listener = await own.listen(port);
    await own.call('close');
    expect((await own.call('holdings')).threads).toBeGreaterThan(0);
    await own.destroy(listener);
    await eventually(async () => expect(await own.call('holdings')).toMatchObject({ descriptors: 0, threads: 0 }));

    // The program's own device keeps the connection to the router.
    await own.call('device');
    await own.call('open');
    await own.call('close');
    await own.call('open');
    await own.listen(port);
    await connect(own, shell, hosts.server.address, port).then(({ active }) => shell.destroy(active));
  });

  /** What returns meanwhile has cost no round trip. */
  async function whileRouterIsStopped(action: () => Promise<unknown>) {
    const { pid } = hosts.server.router.program;
    process.kill(pid, 'SIGSTOP');
    await action().finally(() => process.kill(pid, 'SIGCONT'));
  }

  it('does not wait for the steps of a handshake, and keeps those of a process that exits at once', async () => {
    const { server, client, ip, port } = await shells(hosts);
    await server.listen(port);
    const active = await client.route(ip, port);
    await whileRouterIsStopped(() => client.call('connect', active, '', 1, 5));
    await server.call('readable', 0, '', 0, 60_000);
    await whileRouterIsStopped(async () =>
      server.call('accept', (await server.event('CONNECT_REQUEST')).slot, '', 1, 6),
    );
    await client.event('CONNECT_RESPONSE');
    await whileRouterIsStopped(async () => {
      await client.call('establish', active);
      await expect(client.call('exit')).rejects.toThrow('ended during exit');
    });
    await server.event('ESTABLISHED');
    await server.event('DISCONNECTED');
  });

  it('gives the quota of a destroyed QP to the next process that asks, however busy the router is', async () => {
    await hosts.server.router.api('PUT', '/v1/tenants/tight', { quota: { qps: 1 } });
    const { server: first, client: second, ip, port } = await shells(hosts, 'tight');
    const spare = [];
    for (let count = 0; count < 20; count++) spare.push(await first.route(ip, port));
    const [held, wanted] = [await first.route(ip, port), await second.route(ip, port)];
    await first.call('qp', held);
    expect(await second.attempt('bare-qp', wanted)).toEqual({ error: 'ENOMEM' });
    let created: unknown;
    await whileRouterIsStopped(async () => {
      await first.destroy(...spare);
      await first.call('drop-qp', held);
      created = second.attempt('bare-qp', wanted);
      await sleep(20);
    });
    expect(await created).toEqual({ error: '' });
  });

  it('reaches itself over loopback, which no other endpoint can, and survives a fork', async () => {
    const other = await Shell.start(hosts.client);
    const port = freshPort();
    const listener = await shell.listen(port, { ip: '127.0.0.1' });
    await other.dial(hosts.server.address, port);
    await other.event('REJECTED', { status: 8 });
    await other.dial('127.0.0.1', port);
    await other.event('REJECTED', { status: 8 });

    expect(await shell.call('fork', listener)).toMatchObject({ status: 0 });
    const { active, passive } = await connect(shell, shell, '127.0.0.1', port);
    await shell.call('send', active, 'myself');
    expect(await shell.call('receive', passive)).toMatchObject({ data: 'myself' });
    await shell.destroy(active);
    await shell.event('DISCONNECTED', { slot: passive });
    await shell.call('disconnect', passive);
    await shell.event('TIMEWAIT_EXIT', { slot: passive });
  });

  it.each(['239.5.6.7', 'ff0e::5'])('joins and leaves the group %s', async (group) => {
    const members = [await shell.create('udp'), await shell.create('udp')];
    for (const slot of members) {
      await shell.call('resolve', slot, group, 0, 3000);
      await shell.event('ADDR_RESOLVED');
      await shell.call('qp', slot);
      expect(await shell.attempt('join', slot, '10.77.0.2')).toEqual({ error: 'EINVAL' });
      await shell.call('join', slot, group);
      await shell.event('MULTICAST_JOIN', { slot, status: 0 });
    }
    await shell.call('leave', members[0], group);
    expect(await shell.attempt('leave', members[0], group)).toEqual({ error: 'EADDRNOTAVAIL' });
    await shell.call('send', members[0], 'everyone');
    expect(await shell.call('receive', members[1])).toMatchObject({ data: 'everyone' });
    await shell.destroy(...members);
  });

  it('disconnects tenants that stop being peers, and counts ids against the quota', async () => {
    const { router } = hosts.server;
    await router.api('PUT', '/v1/tenants/left', { peers: ['right'], quota: { cmIds: 2 } });
    await router.api('PUT', '/v1/tenants/right', { peers: ['left'] });
    const sites = [hosts.server.with({ tenant: 'left' }), hosts.client.with({ tenant: 'right' })];
    const [left, right] = await Promise.all(sites.map(Shell.start));
    await left.listen(1);
    await connect(left, right, hosts.server.address, 1);
    await right.dial(hosts.server.address, 1);
    await right.event('REJECTED', { status: 3 });
    expect(await left.attempt('listen', await left.create())).toEqual({ error: 'ENOMEM' });
    await router.api('PUT', '/v1/tenants/right', {});
    await left.event('DISCONNECTED');
    await right.event('DISCONNECTED');
    await left.program.stop();
    await idsHeld(left.site, 0);
  });
});

describe.runIf(needs('userns', 'etcd'))('silence', () => {
  it('ends attempts and connections on both sides when a router dies', async () => {
    const hosts = await twoHosts(testScope(), { args: ['--lease-seconds', '2', '--restart-timeout', '0'] });
    const { server, client, ip, port } = await shells(hosts);
    await server.listen(port);
    const { active, passive } = await connect(server, client, ip, port);
    const waiting = await client.dial(ip, port);
    await server.event('CONNECT_REQUEST');
    const late = await client.route(ip, port);

    await hosts.server.router.program.stop('SIGKILL');
    const removed = [];
    for (let count = 0; count < 3; count++) removed.push((await server.event('DEVICE_REMOVAL')).slot);
    expect(removed).toContain(passive);
    await server.destroy(...removed);
    await client.call('connect', late, '', 1, 5);
    await client.event('DISCONNECTED', { slot: active });
    await client.event('UNREACHABLE', { slot: waiting, status: -ETIMEDOUT });
    await client.event('UNREACHABLE', { slot: late, status: -ETIMEDOUT });
  });

  it('ends in UNREACHABLE when the backlog stays full', async () => {
    const hosts = await oneHost(testScope(), { args: ['--connect-timeout', '1'] });
    const shell = await Shell.start(hosts.server);
    const listener = await shell.listen(1, { backlog: 1 });
    await shell.call('migrate', listener, '', 1);
    const callers = [await shell.route(hosts.server.address, 1), await shell.route(hosts.server.address, 1)];
    for (const slot of callers) await shell.call('connect', slot, '', 1, 5);
    for (const slot of callers) await shell.event('UNREACHABLE', { slot, status: -ETIMEDOUT });
  });
});
