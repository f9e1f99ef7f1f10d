import { Type } from 'typebox';
import { beforeAll, describe, expect, it } from 'vitest';
import { openConnection, type Pass } from '../../router/cluster/link-opening.js';
import { issueTicket } from '../../router/cluster/link-passes.js';
import { peerMethod } from '../../router/cluster/peers.js';
import { eventually, makeCertificates } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';
import { relay, SharedStore, startNode } from './nodes.js';

const PATIENT_MS = 60_000;
const double = peerMethod('test.double', Type.Integer(), Type.Integer());
const count = peerMethod('test.count', Type.Integer());

const suite = suiteScope();
let tlsDir: string;
beforeAll(async () => {
  tlsDir = await makeCertificates(suite);
});

async function pair() {
  const scope = testScope();
  const store = new SharedStore();
  const [a, b] = [await startNode(scope, store, 'a', tlsDir), await startNode(scope, store, 'b', tlsDir)];
  for (const { peers } of [a, b]) peers.handle(double, (value) => 2 * value);
  return { scope, store, a, b };
}

describe('calls between routers', () => {
  it('reach another router and this one, and say why they fail', async () => {
    const { a } = await pair();
    for (const host of ['a', 'b']) {
      const call = (method: typeof double, value: unknown) =>
        a.peers.request(host, method, value as number, PATIENT_MS);
      expect(await call(double, 21)).toBe(42);
      await expect(call(double, 'x')).rejects.toThrow(/malformed test.double/);
      await expect(call({ ...double, name: 'test.future' }, 1)).rejects.toThrow(/does not serve "test.future"/);
    }
    await expect(a.peers.request('c', double, 1)).rejects.toMatchObject({ reason: 'unreachable' });
  });

  it('arrive once and in order through broken connections', async () => {
    const { scope, store, a, b } = await pair();
    const path = await relay(scope, b.self.peerPort as number);
    store.setHost('b', { ...b.self, peerPort: path.port });
    const seen: number[] = [];
    b.peers.handle(count, (value) => {
      if (seen.push(value) % 500 === 0) path.sever();
    });
    const sent = Array.from({ length: 2400 }, (_, index) => index);
    for (const value of sent) {
      a.peers.notify('b', count, value);
      if (value % 400 === 399) await eventually(() => seen.length > value - 200);
    }
    await a.peers.request('b', double, 1, PATIENT_MS);
    expect(seen).toEqual(sent);
    expect(a.lines.join()).toContain('cannot reach the router');
    expect([...a.lost, ...b.lost]).toEqual([]);
  });

  it('go on without a lease; the host is lost only when it also stops answering', async () => {
    const { store, a, b } = await pair();
    await a.peers.request('b', double, 1, PATIENT_MS);
    store.setHost('b', undefined);
    expect(await a.peers.request('b', double, 2, PATIENT_MS)).toBe(4);
    expect(a.lost).toEqual([]);
    b.cluster.close();
    await expect(a.peers.request('b', double, 3, PATIENT_MS)).rejects.toMatchObject({ reason: 'unreachable' });
    expect(a.lost).toEqual(['b']);
  });

  it("never reach a router's next run", async () => {
    const { scope, store, a, b } = await pair();
    await a.peers.request('b', double, 1, PATIENT_MS);
    b.cluster.close();
    a.peers.notify('b', count, 1);
    const restarted = await startNode(scope, store, 'b', tlsDir);
    const seen: number[] = [];
    restarted.peers.handle(count, (value) => void seen.push(value));
    a.peers.notify('b', count, 2);
    await eventually(() => expect(seen).toEqual([2]));
    expect(a.lost).toEqual(['b']);
  });

  it('tell a router that it was given up', async () => {
    const { scope, store, a, b } = await pair();
    const path = await relay(scope, b.self.peerPort as number);
    store.setHost('b', { ...b.self, peerPort: path.port });
    await a.peers.request('b', double, 1, PATIENT_MS);
    store.setHost('b', undefined);
    path.sever();
    await eventually(() => expect(a.lost).toEqual(['b']));
    store.setHost('b', b.self);
    expect(await a.peers.request('b', double, 2, PATIENT_MS)).toBe(4);
    expect(b.lost).toEqual(['a']);
  });
});

describe('links', () => {
  const ends = { senderTenant: 'blue', receiverTenant: 'blue', versions: [2], security: 'tls' as const };

  it('are one for each pair of tenants, whichever router asks, and follow policy', async () => {
    const { store, a, b } = await pair();
    store.setTenant('blue', { peers: ['green'] });
    store.setTenant('green', { peers: ['blue'] });
    const id = await b.cluster.links.open('green', { host: 'a', tenant: 'blue' });
    await eventually(() => expect([b.engineCalls, a.engineCalls]).toEqual([[`connect ${id}`], ['connect 1']]));
    expect(await a.cluster.links.open('blue', { host: 'b', tenant: 'green' })).toBe(1);

    a.cluster.links.down(1, 'broken by the test');
    await eventually(() => expect(b.engineCalls).toHaveLength(2));
    store.setTenant('green', { peers: ['blue'], qos: { dscp: 26 } });
    store.setTenant('blue', {});
    expect(b.engineCalls).toEqual([`connect ${id}`, `connect ${id}`, `mark ${id} 26`, `close ${id}`]);
    expect(a.engineCalls.at(-1)).toBe('close 1');
  });

  it('get no ticket against policy, or for another version', async () => {
    const { store, a } = await pair();
    store.setTenant('blue', { peers: ['green'] });
    store.setTenant('green', {});
    const ask = (change: object) => a.peers.request('b', issueTicket, { ...ends, ...change }, PATIENT_MS);
    await expect(ask({ receiverTenant: 'green' })).rejects.toThrow('tenants blue and green may not talk');
    for (const damaged of [{ peers: 'blueprint' }, null]) {
      store.setTenant('green', damaged as never);
      await expect(ask({ receiverTenant: 'green' })).rejects.toThrow('may not talk');
    }
    await expect(ask({ versions: [1] })).rejects.toThrow('needs link version 2');
  });

  it('open only with a ticket and its key, and with each ticket once', async () => {
    const { store, a, b } = await pair();
    store.setTenant('blue', {});
    const ask = () => a.peers.request('b', issueTicket, ends, PATIENT_MS);
    const show = (pass: Pass) =>
      openConnection(
        '127.0.0.1',
        b.self.linkPort as number,
        () => pass,
        async () => {},
      );
    const pass = await ask();
    for (const ticket of ['00'.repeat(32), `${pass.ticket}00`]) {
      await expect(show({ ...pass, ticket })).rejects.toThrow('refused the ticket');
    }
    await expect(show({ ...(await ask()), key: '00'.repeat(32) })).rejects.toThrow('TLS handshake failed');
    await show(pass);
    await eventually(() => expect(b.engineCalls).toEqual(['connect 1']));
    await expect(show(pass)).rejects.toThrow('refused the ticket');
  });

  it('are probed at the data port, and refused between routers that disagree on security', async () => {
    const { store, a, b } = await pair();
    store.setTenant('blue', {});
    await expect(a.cluster.links.probe('b')).resolves.toBeDefined();
    const ask = a.peers.request('b', issueTicket, { ...ends, security: 'none' }, PATIENT_MS);
    await expect(ask).rejects.toThrow('router a has --link-security none, and router b has --link-security tls');
    expect(await b.cluster.links.status()).toMatchObject([
      { state: 'down', lastError: expect.stringContaining('--link-security') },
    ]);
    store.setHost('b', { ...b.self, linkPort: b.self.peerPort as number });
    await expect(a.cluster.links.probe('b')).rejects.toThrow();
    expect(b.engineCalls).toEqual([]);
  });
});
