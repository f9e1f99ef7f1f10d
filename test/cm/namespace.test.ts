import { beforeAll, describe, expect, it } from 'vitest';
import { needs, oneHost, type SitePair } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { connect, freshPort, OPTION, Shell } from './shell.js';

describe.runIf(needs('userns'))('rdma_cm and the network namespace', () => {
  const scope = suiteScope();
  let hosts: SitePair;
  let server: Shell;
  let client: Shell;
  const sysctl = (name: string, value: string) =>
    hosts.server.namespace.run(['sh', '-c', `echo ${value} > /proc/sys/net/${name}`]);

  beforeAll(async () => {
    hosts = await oneHost(scope);
    await hosts.server.namespace.join(['10.78.0.1/24', 'fe80::1/64'], hosts.client.namespace, ['10.78.0.2/24']);
    [server, client] = await Promise.all([hosts.server, hosts.client].map(Shell.start));
  });

  it.each(['10.77.0', '10.78.0'])('sends to %s.1 from the address that the routing table gives', async (network) => {
    const port = freshPort();
    await server.listen(port);
    const { active, passive } = await connect(server, client, `${network}.1`, port);
    expect(await client.call('describe', active)).toMatchObject({ localIp: `${network}.2` });
    expect(await server.call('describe', passive)).toMatchObject({ remoteIp: `${network}.2` });
  });

  it.each(['::', 'fe80::1%eth1'])('connects to a link-local address, with a listener on %s', async (ip) => {
    const port = freshPort();
    await server.listen(port, { ip });
    const { active, passive } = await connect(server, server, 'fe80::1%eth1', port);
    const ends = { localIp: 'fe80::1%eth1', remoteIp: 'fe80::1%eth1' };
    for (const slot of [active, passive]) expect(await server.call('describe', slot)).toMatchObject(ends);
    await server.call('send', active, 'near');
    expect(await server.call('receive', passive)).toMatchObject({ data: 'near' });
  });

  it.each([
    ['fe80::1', 'EINVAL'],
    ['fe80::1%eth0', 'EADDRNOTAVAIL'],
    ['fe80::2%eth1', 'EADDRNOTAVAIL'],
  ])('refuses to bind %s', async (ip, error) => {
    expect(await server.attempt('bind', await server.create(), ip)).toEqual({ error });
  });

  it('takes port 0 from ip_local_port_range', async () => {
    await sysctl('ipv4/ip_local_port_range', '5000 5001');
    const ports = [];
    for (const _ of [1, 2]) ports.push((await server.call('describe', await server.listen(0))).localPort);
    expect(ports.sort()).toEqual([5000, 5001]);
    expect(await server.attempt('bind', await server.create(), '::')).toEqual({ error: 'EADDRNOTAVAIL' });
    await sysctl('ipv4/ip_local_port_range', '32768 60999');
  });

  it('obeys bindv6only, unless the id has chosen', async () => {
    await sysctl('ipv6/bindv6only', '1');
    const [silent, chosen] = [freshPort(), freshPort()];
    await server.listen(silent);
    await client.dial(hosts.server.address, silent);
    await client.event('REJECTED', { status: 28 });
    const slot = await server.create();
    await server.call('bind', slot, '::', chosen);
    await server.call('option', slot, '', 0, OPTION.familyOnly);
    await server.call('listen', slot);
    await connect(server, client, hosts.server.address, chosen);
  });

  it('spends one descriptor on each event channel and completion channel', async () => {
    const slot = await client.route(hosts.server.address, 1);
    const { descriptors } = await client.call('holdings');
    await client.call('migrate', slot, '', -1);
    await client.call('qp', slot);
    expect(await client.call('holdings')).toMatchObject({ descriptors: descriptors + 3 });
  });
});
