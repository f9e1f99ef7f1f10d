import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { beforeAll, describe, expect, it } from 'vitest';
import { type Slots, slotsFor } from '../../router/registry/following.js';
import { runOverCm } from '../programs/pair.js';
import { Bridge, built, eventually, type Namespace, needs, ResidentSite, Router, Site } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';

it('keeps each address at its GID index, in a table that stays small', () => {
  const lists = fc.array(fc.shuffledSubarray(['a', 'b', 'c', 'd', 'e']), { maxLength: 30 });
  const property = fc.property(lists, (changes) => {
    let before: Slots = ['a'];
    for (const addresses of changes) {
      const slots = slotsFor(before, addresses);
      expect(new Set(slots.filter(Boolean))).toEqual(new Set(addresses));
      for (const [index, ip] of before.entries()) if (ip && addresses.includes(ip)) expect(slots[index]).toBe(ip);
      expect([slots[0] !== null, slots.length >= before.length, slots.length <= 6]).toEqual([
        addresses.length > 0,
        true,
        true,
      ]);
      before = slots;
    }
  });
  fc.assert(property, { seed: 1 });
});

describe.runIf(needs('userns', 'rping'))('the addresses of a running endpoint', () => {
  const scope = suiteScope();
  let router: Router;
  let bridge: Bridge;
  beforeAll(async () => {
    [router, bridge] = await Promise.all([Router.start(scope), Bridge.create(scope)]);
  });
  const addressesIn = async (tenant: string) =>
    (await router.api('GET', `/v1/endpoints?tenant=${tenant}`)).map((endpoint) => endpoint.addresses);
  const become = (tenant: string, expected: string[][]) =>
    eventually(async () => expect(await addressesIn(tenant)).toEqual(expected));
  const wait = async (namespace: Namespace, tenant: string, flags: string[] = []) => {
    const program = router.start(namespace, ['sh', '-c', 'echo ready; exec cat'], { tenant, flags });
    await program.printed(/ready/);
    return program;
  };

  it('follow the namespace in GIDs, events and sysfs, and outlast a restart', async () => {
    const namespace = await bridge.add('10.1.0.1/24');
    const site = await ResidentSite.create(router, namespace);
    const watcher = site.start([built('gid-changes')]);
    const shows = (...gids: string[]) =>
      watcher.until(`showed ${gids}`, () => watcher.stdout.endsWith(`gids ${gids.join(' ')}.\n`));
    const v4 = (last: string) => `::ffff:10.${last}`;
    await shows(v4('1.0.1'));
    await namespace.ip('addr add 10.2.0.1/24 dev eth0');
    await shows(v4('1.0.1'), v4('2.0.1'));
    await namespace.ip(
      'link add extra type veth peer name end',
      'addr add fd01::1/64 dev extra nodad',
      'link set extra up',
    );
    await shows(v4('1.0.1'), v4('2.0.1'), 'fd01::1');
    await namespace.ip('addr del 10.2.0.1/24 dev eth0');
    await shows(v4('1.0.1'), v4('1.0.1'), 'fd01::1');
    await watcher.stop();

    await router.program.stop();
    await namespace.ip('addr del 10.1.0.1/24 dev eth0');
    await router.launch();
    await become('default', [['fd01::1']]);
    const files =
      'cd /sys/class/infiniband/vway0; ls device/net; cd ports/1; cat gids/0 gids/5 gid_attrs/ndevs/0; ls gids | wc -l';
    const gid = 'fd01:0000:0000:0000:0000:0000:0000:0001';
    expect(await site.run(['sh', '-ec', files])).toBe(`extra\n${gid}\n${gid}\nextra\n7\n`);
    await namespace.ip('link set extra down');
    await become('default', [['127.0.0.1']]);
  });

  it('go to their new owner, and end the old one’s connections', async () => {
    const [old, heir, caller] = [await bridge.add('10.3.0.1/24'), await bridge.add(), await bridge.add('10.3.0.2/24')];
    const [server, successor, client] = [old, heir, caller].map(
      (where) => new Site(router, where, { tenant: 'moving' }),
    );
    const traffic = await Traffic.start({ server, client }, { timeout: 10 });
    await old.ip('link del eth0');
    await heir.ip('addr add 10.3.0.1/24 dev eth0');
    const ping = ['rping', '-c', '-a', '10.3.0.1', '-C', '2', '-V', '-v'];
    const output = await runOverCm({ server: successor, client }, ['rping', '-s', '-C', '2'], ping);
    expect(output.client).toMatch(/rdma-ping-1/);
    expect(await traffic.failure()).toMatch(/retry/);
  });

  it('wait while another endpoint has them, or the tenant forbids them', async () => {
    await router.api('PUT', '/v1/tenants/strict', { cidrs: ['10.4.0.0/16'] });
    const namespace = await bridge.add('10.4.0.1/24');
    const follower = await wait(namespace, 'strict');
    const owner = await wait(namespace, 'strict', ['--ip=10.4.1.1']);
    await namespace.ip(...['10.4.1.1', '10.5.0.1', '10.4.2.1'].map((ip) => `addr add ${ip}/24 dev eth0`));
    await become('strict', [['10.4.0.1', '10.4.2.1'], ['10.4.1.1']]);
    await owner.stop();
    await become('strict', [['10.4.0.1', '10.4.2.1', '10.4.1.1']]);
    await router.api('PUT', '/v1/tenants/strict', {});
    await become('strict', [['10.4.0.1', '10.4.2.1', '10.4.1.1', '10.5.0.1']]);
    await follower.stop();
    await eventually(async () => expect(await router.api('GET', '/v1/tenants/strict/addresses')).toEqual([]));
  });

  it('follow the namespace that a bundle names', async () => {
    const namespace = await bridge.add('10.6.0.1/24');
    const bundle = scope.directory();
    const linux = { namespaces: [{ type: 'network', path: `/proc/${namespace.pid}/ns/net` }] };
    writeFileSync(join(bundle, 'config.json'), JSON.stringify({ process: {}, linux }));
    await router.cli(['cdi', 'bundle', bundle, '--tenant=bundled']).succeeded();
    await namespace.ip('addr add 10.6.1.1/24 dev eth0');
    await become('bundled', [['10.6.0.1', '10.6.1.1']]);
  });
});
