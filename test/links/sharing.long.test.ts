// That the settings reach real links. test/engine holds the shares to tight bounds, on a simulated clock.
import { readFileSync } from 'node:fs';
import { beforeAll, describe, expect, it } from 'vitest';
import { eventually, needs, pairWith, type Scope, twoHosts } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';
import { startLoad } from './load.js';
import { limitRate } from './paths.js';

const THREADS = 3;
const MEGABYTE = 1e6;

const startHosts = (scope: Scope) => twoHosts(scope, { args: ['--engine-threads', String(THREADS)] });

describe.runIf(needs('userns', 'etcd', 'tc', 'ib_write_bw'))('tenants on the links between two hosts', () => {
  const scope = suiteScope();
  let hosts: Awaited<ReturnType<typeof twoHosts>>;
  beforeAll(async () => {
    hosts = await startHosts(scope);
  });

  async function stream(tenant: string, qos: object, reads = false) {
    for (const router of hosts.routers) await router.api('PUT', `/v1/tenants/${tenant}`, { qos });
    return startLoad(testScope(), { pair: pairWith(hosts, { tenant }), reads });
  }

  /** The first's part of the next ten megabytes. */
  async function shareOf(...streams: (() => Promise<number>)[]) {
    const read = () => Promise.all(streams.map((arrived) => arrived()));
    const before = await read();
    return eventually(async () => {
      const [first, second] = (await read()).map((bytes, index) => bytes - before[index]);
      return first + second > 10 * MEGABYTE && first / (first + second);
    }, 60_000);
  }

  it('share a slow link by weight, a READ against a WRITE', async () => {
    await limitRate(testScope(), hosts.routers, '50mbit');
    const share = await shareOf(await stream('reader', { weight: 4 }, true), await stream('writer', {}));
    expect(share).toBeGreaterThan(0.7);
    expect(share).toBeLessThan(0.9);
  });

  it('keep a guarantee against any weight', async () => {
    await limitRate(testScope(), hosts.routers, '50mbit');
    const share = await shareOf(await stream('sure', { minRate: '35Mbps' }), await stream('heavy', { weight: 1000 }));
    expect(share).toBeGreaterThan(0.6);
    expect(share).toBeLessThan(0.95);
  });

  it('receive no more than their ingress cap', async () => {
    const began = performance.now();
    const arrived = await stream('capped', { ingressRateLimit: '2MB/s' });
    const bytes = await eventually(async () => {
      const now = await arrived();
      return now > 4 * MEGABYTE && now;
    }, 60_000);
    expect(bytes).toBeLessThan((2 * MEGABYTE * (performance.now() - began)) / 1000 + MEGABYTE);
    expect(await hosts.routers[1].metric('verbway_tenant_retransmissions_total', { tenant: 'capped' })).toBe(0);
  });

  it('spread one QP over a connection for each engine thread, with every byte in its place', async () => {
    // Not the shared hosts: their idle links may have lost a keepalive to a full queue, and been replaced.
    const hosts = await startHosts(testScope());
    const tenant = 'busy';
    await hosts.routers[0].api('PUT', `/v1/tenants/${tenant}`, {});
    const connections = () =>
      readFileSync(`/proc/${hosts.routers[0].program.pid}/net/tcp`, 'utf8').match(/:1D30 (\S+ )?01 /g)?.length ?? 0;
    const before = connections();
    const traffic = await Traffic.start(pairWith(hosts, { tenant }), {
      program: 'many-qps',
      args: ['1', String(16 << 20)],
    });
    // The link's own, and two for each direction.
    await eventually(async () => expect(connections() - before).toBe(1 + 2 * (THREADS - 1)), 60_000);
    await traffic.advances(4);
    await traffic.finish();
    for (const router of hosts.routers) {
      expect(await router.metric('verbway_tenant_retransmissions_total', { tenant })).toBe(0);
      expect(router.log).not.toMatch(/a link is down|busy link/);
    }
  });
});
