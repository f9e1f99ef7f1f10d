import { beforeAll, describe, expect, it } from 'vitest';
import { eventually, needs, pairWith, type Router, twoHosts } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';

const [FIRST, SECOND] = ['10.78.0.1', '10.78.0.2'];

describe.runIf(needs('userns', 'etcd', 'nft'))('the health of links', () => {
  const scope = suiteScope();
  let hosts: Awaited<ReturnType<typeof twoHosts>>;
  let first: Router;
  let second: Router;
  const ask = (router: Router, ...args: string[]) => router.cli(args).finished();
  const peerOf = async (router: Router) => (await router.api('GET', '/v1/status')).peers[0];

  beforeAll(async () => {
    hosts = await twoHosts(scope);
    [first, second] = hosts.routers;
    await first.api('PUT', '/v1/tenants/blue', {});
    await first.api('PUT', '/v1/endpoints/a', { tenant: 'blue', addresses: ['10.1.0.1'] });
    await second.api('PUT', '/v1/endpoints/b', { tenant: 'blue', addresses: ['10.1.0.2'] });
  });

  async function firewall({ namespace }: Router) {
    const chain = 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }';
    await namespace.run(['nft', `${chain}; add rule inet wall in tcp dport 7472 reject with tcp reset`]);
    const remove = () => namespace.start(['nft', 'delete table inet wall']).finished();
    testScope().defer(remove);
    return remove;
  }

  it('is tried before any traffic, and a firewalled data port is named', async () => {
    expect(await peerOf(first)).toMatchObject({ host: SECOND, state: 'idle' });
    const opens = { subject: `link ${FIRST} to ${SECOND}`, outcome: 'ok' };
    expect(await second.api('GET', '/v1/checks')).toContainEqual(expect.objectContaining(opens));

    const remove = await firewall(second);
    const [doctor, between, status] = await Promise.all([
      ask(first, 'doctor'),
      ask(second, 'doctor', 'b', '10.1.0.1'),
      ask(first, 'status', '--all'),
    ]);
    for (const { stdout, status } of [doctor, between]) {
      expect(stdout).toMatch(
        /^FAULT +link 10.78.0.1 to 10.78.0.2: cannot be opened.*\n +fix: .*port 7472 of 10.78.0.2/m,
      );
      expect(status).toBe(1);
    }
    expect(status.stdout).toMatch(/^10.78.0.2 .* no link: .*7472/m);

    await remove();
    await firewall(first);
    const unused = { subject: `link ${SECOND} to ${FIRST}`, outcome: 'warning' };
    expect(await first.api('GET', '/v1/checks')).toEqual(
      expect.arrayContaining([expect.objectContaining(opens), expect.objectContaining(unused)]),
    );
  });

  it('shows in status and the metrics at both ends, through a break', async () => {
    const traffic = await Traffic.start(pairWith(hosts, { tenant: 'blue' }), { timeout: 22 });
    const gauges = (name: string) => Promise.all(hosts.routers.map((router) => router.metric(`verbway_peer_${name}`)));
    await eventually(async () => expect((await peerOf(first)).roundTripSeconds).toBeGreaterThan(0));
    expect((await ask(first, 'status')).stdout).toMatch(/^10.78.0.1 +10.78.0.2 +1 +tcp +[\d.]+ [µm]s +\d+ +up$/m);
    expect(await first.metric('verbway_peer_carrier', { peer: SECOND, carrier: 'tcp' })).toBe(1);
    const before = await gauges('reconnections_total');

    const remove = await firewall(second);
    await eventually(async () => expect(await gauges('link_up')).toEqual([0, 0]), 20_000);
    expect(await peerOf(first)).toMatchObject({ state: 'down', carriers: [], error: expect.any(String) });
    await remove();
    await eventually(async () => expect(await gauges('link_up')).toEqual([1, 1]), 20_000);
    for (const [index, count] of (await gauges('reconnections_total')).entries()) {
      expect(count).toBeGreaterThan(before[index]);
    }
    await traffic.finish();
  });

  it('names a disagreement about --link-security', async () => {
    await second.program.stop();
    await second.launch('--link-security', 'none');
    const findings = [
      ...(await first.api('GET', '/v1/checks')),
      ...(await second.api('GET', '/v1/reachability?from=b&to=10.1.0.1')),
    ].filter(({ subject }) => subject === `link ${FIRST} to ${SECOND}`);
    const detail = expect.stringMatching(/--link-security tls.*--link-security none/);
    expect(findings).toMatchObject(Array(2).fill({ outcome: 'fault', detail, fix: expect.stringMatching(/same/) }));
  });
});
