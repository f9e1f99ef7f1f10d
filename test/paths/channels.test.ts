import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, describe, expect, it } from 'vitest';
import { BYTES, expectHeldTo } from '../qos/caps.js';
import { built, eventually, oneHost, pairWith, qpsOf, type Router, Steering } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';
import { Streams } from './streams.js';

const scope = suiteScope();
let host: Awaited<ReturnType<typeof oneHost>>;
let router: Router;
let lastTenant = 0;
beforeAll(async () => {
  host = await oneHost(scope);
  router = host.router;
});

const put = (path: string, body: object) => router.api('PUT', `/v1/${path}`, body);

async function startStreams(timeout?: number) {
  const tenant = `t${++lastTenant}`;
  const streams = await Streams.start(pairWith(host, { tenant }), router, tenant, timeout);
  const { requester, responder } = streams.traffic;
  testScope().defer(() => Promise.all([requester.stop('SIGKILL'), responder.stop('SIGKILL')]));
  return streams;
}

async function finishAndCheckTotals(streams: Streams) {
  const { tenant } = streams;
  const rounds = await streams.finish();
  // As streams.c has them: six payloads a round on RC and three on UC, two datagrams, two atomics and an answer.
  const sizes = [8, 64, 4097, 16, 65536, 257, 24, 140000, 1000];
  let bytes = 0;
  for (let round = 0; round < rounds; round++) {
    const size = sizes[round % sizes.length];
    bytes += 9 * size + 2 * Math.min(size, 4096) + 2 * 8;
  }
  await eventually(async () => expect(await router.api('GET', `/v1/endpoints?tenant=${tenant}`)).toEqual([]));
  expect(await router.metric('verbway_tenant_operations_total', { tenant })).toBe(14 * rounds + 1);
  expect(await router.metric('verbway_tenant_posted_bytes_total', { tenant })).toBe(bytes);
}

it('counts a SEND once that finds no receive on one path and is sent again on the other', async () => {
  const tenant = `t${++lastTenant}`;
  const traffic = await Traffic.start(pairWith(host, { tenant }), { args: ['3000'] });
  const steering = await Steering.start(testScope(), router, 'flipping', tenant);
  await traffic.requester.until('flipped', () => steering.flips >= 10, 60_000);
  const rounds = await traffic.finish();
  await eventually(async () => expect(await router.api('GET', `/v1/endpoints?tenant=${tenant}`)).toEqual([]));
  expect(await router.metric('verbway_tenant_retransmissions_total', { tenant })).toBeGreaterThan(0);
  expect(await router.metric('verbway_tenant_operations_total', { tenant })).toBe(4 * rounds + 1);
});

describe('streams of every opcode on RC, UC and UD', () => {
  it('give way to the switch for each cap, a delay and `direct: false`, come back, and lose nothing', async () => {
    const streams = await startStreams();
    const atEitherEnd = Object.values(streams.endpoints).flatMap((id) => [
      [`endpoints/${id}/qos`, { rateLimit: '1000Gbps' }] as const,
      [`endpoints/${id}/faults`, { delayMicroseconds: 300 }] as const,
    ]);
    for (const [path, hindrance] of [
      [`tenants/${streams.tenant}`, { direct: false }],
      [`tenants/${streams.tenant}/qos`, { rateLimit: '1000Gbps' }],
      [`tenants/${streams.tenant}/qos`, { messageRate: 100_000_000 }],
      ...atEitherEnd,
    ] as const) {
      await put(path, hindrance);
      await streams.take('switch');
      await put(path, {});
      await streams.take('direct');
    }
    await streams.finish();
  });

  it('lose nothing, and are counted exactly, while the path flips back and forth', async () => {
    const streams = await startStreams();
    const steering = await Steering.start(testScope(), router, 'flipping', streams.tenant);
    await streams.traffic.requester.until('flipped', () => steering.flips >= 20, 60_000);
    await finishAndCheckTotals(streams);
  });

  it.each(['tenant', 'endpoint'])('are held to a cap on their %s that arrives on a channel', async (owner) => {
    const streams = await startStreams();
    const path = owner === 'tenant' ? `tenants/${streams.tenant}/qos` : `endpoints/${streams.endpoints.client}/qos`;
    await put(path, { rateLimit: '8MB/s' });
    await streams.take('switch');
    await expectHeldTo(router, streams.tenant, BYTES);
    await put(path, {});
    await streams.take('direct');
    await streams.finish();
  });

  it('lose datagrams, and nothing else, to injected loss', async () => {
    const streams = await startStreams();
    await put(`endpoints/${streams.endpoints.client}/faults`, { datagramLoss: 0.5 });
    await eventually(() => streams.losses.includes('UD'));
    await put(`endpoints/${streams.endpoints.client}/faults`, {});
    await streams.take('direct');
    await streams.finish(['UD']);
  });

  it.each(['client', 'server'] as const)(
    "stand still while the %s's port is down, and RC loses nothing",
    async (end) => {
      const streams = await startStreams();
      await put(`endpoints/${streams.endpoints[end]}/faults`, { portDown: true });
      await eventually(async () => {
        const before = streams.traffic.progress;
        await sleep(150);
        expect(streams.traffic.progress).toEqual(before);
      }, 2000);
      await put(`endpoints/${streams.endpoints[end]}/faults`, {});
      await streams.take('direct');
      await streams.finish(['UC', 'UD'], ['port error', 'port active']);
    },
  );

  it('are counted on a channel by the metrics, `top` and `endpoint qps`', async () => {
    const streams = await startStreams();
    const { endpoints } = streams;
    expect(await router.cli(['endpoint', 'qps', endpoints.client]).succeeded()).toMatch(/(RTS +direct[\s\S]+){3}/);
    const top = JSON.parse(await router.cli(['top', '--json', '--interval', '200ms']).succeeded());
    const ratesOf = (id: string) => top.endpoints.find((endpoint) => endpoint.id === id);
    expect(ratesOf(endpoints.client).postedBytesPerSecond).toBeGreaterThan(0);
    expect(ratesOf(endpoints.client).operationsPerSecond).toBeGreaterThan(0);
    expect(ratesOf(endpoints.server).receivedBytesPerSecond).toBeGreaterThan(0);
    expect(top.connections).toContainEqual(expect.objectContaining({ endpoint: endpoints.client, path: 'direct' }));

    await finishAndCheckTotals(streams);
  });
});

describe('a peer on a channel', () => {
  it('that is killed gives retry-exceeded, and the channel is given back', async () => {
    // Only a request that is out can fail, and `streams` may be waiting for a message with none.
    const tenant = `t${++lastTenant}`;
    const traffic = await Traffic.start(pairWith(host, { tenant }), { timeout: 12 });
    testScope().defer(() => traffic.requester.stop('SIGKILL'));
    await eventually(async () =>
      expect(await qpsOf(router, tenant)).toMatchObject([{ path: 'direct' }, { path: 'direct' }]),
    );
    await traffic.responder.stop('SIGKILL');
    expect(await traffic.failure()).toBe('transport retry counter exceeded');
    await eventually(async () =>
      expect((await router.api('GET', `/v1/tenants/${tenant}/usage`)).used.sharedBytes).toBe(0),
    );
  });

  it.each(['requester', 'responder'] as const)(
    'that is stopped, as the %s, ends no connection, even if the channel is withdrawn meanwhile',
    async (end) => {
      // All retries together take 0.3 s.
      const streams = await startStreams(12);
      streams.traffic[end].signalGroup('SIGSTOP');
      await sleep(100);
      await put(`tenants/${streams.tenant}`, { direct: false });
      await sleep(500);
      streams.traffic[end].signalGroup('SIGCONT');
      await streams.take('switch');
      await put(`tenants/${streams.tenant}`, {});
      await streams.take('direct');
      await streams.finish();
    },
  );
});

describe('processes that all talk to each other', () => {
  /** Resolves once every QP has carried a checked round on a channel. */
  async function startAllPairs(ranks: number) {
    const tenant = `t${++lastTenant}`;
    const program = host.client.start([built('all-pairs'), String(ranks)], { tenant });
    testScope().defer(() => program.stop());
    program.write('\n');
    await program.printed(/checked 0/, 100_000);
    const direct = async () => (await qpsOf(router, tenant)).filter(({ path }) => path === 'direct').length;
    await eventually(async () => expect(await direct()).toBe(ranks * (ranks - 1)));
    program.write('\n');
    await program.printed(/checked 1/);
    return program;
  }

  it('get channels within the default quota, 64 of them', async () => {
    const program = await startAllPairs(64);
    program.child.stdin?.end();
    await program.succeeded();
  });

  it('are never woken once they are idle', async () => {
    const program = await startAllPairs(3);
    const threads = (program.stdout.match(/(?<=pid )\d+/g) ?? []).flatMap((pid) =>
      readdirSync(`/proc/${pid}/task`).map((thread) => `/proc/${pid}/task/${thread}/status`),
    );
    expect(threads.length).toBeGreaterThanOrEqual(6);
    const switches = () => threads.map((status) => readFileSync(status, 'utf8').match(/ctxt_switches:.*/g));
    // The first look may come before they have fallen asleep.
    await eventually(async () => {
      const before = switches();
      await sleep(1100);
      expect(switches()).toEqual(before);
    }, 5000);
  });
});
