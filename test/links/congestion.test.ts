import { describe, expect, it } from 'vitest';
import { needs, twoHosts } from '../support/index.js';
import { testScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';

describe.runIf(needs('userns', 'etcd', 'ss'))('the sockets of a link', () => {
  it("use CUBIC at both ends, whatever the host's default", async () => {
    const hosts = await twoHosts(testScope());
    for (const { namespace } of hosts.routers)
      await namespace.run(['sh', '-c', 'echo reno >/proc/sys/net/ipv4/tcp_congestion_control']);
    const traffic = await Traffic.start(hosts);
    await traffic.advances(1);
    for (const { namespace } of hosts.routers) {
      const sockets = await namespace.run(['ss', '-Htin', 'state', 'established', 'sport 7472 or dport 7472']);
      expect(new Set(sockets.match(/\b(cubic|reno|bbr)\b/g))).toEqual(new Set(['cubic']));
    }
    await traffic.finish();
  });
});
