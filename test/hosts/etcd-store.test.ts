import { Etcd3 } from 'etcd3';
import { beforeAll, describe, expect, it } from 'vitest';
import { checkEtcdAccess } from '../../router/store/etcd/access.js';
import { etcdUrl } from '../../router/store/etcd/connection.js';
import { EtcdStore } from '../../router/store/etcd/etcd-store.js';
import { Members } from '../../router/store/etcd/members.js';
import { hasRevision, put, Transactions } from '../../router/store/etcd/transactions.js';
import type { StoreEvent } from '../../router/store/store.js';
import { Etcd, eventually, needs } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';
import { freePort, hostRecord, LOOPBACK, recordingLog } from './support.js';

describe('etcd URLs', () => {
  it.each([
    ['10.0.0.1', 'http://10.0.0.1:2379'],
    ['etcd.example:80', 'http://etcd.example:80'],
    ['https://[fd00::1]:2380/', 'https://[fd00::1]:2380'],
  ])('reads %s', (text, url) => expect(etcdUrl(text, false)).toBe(url));

  it.each(['ftp://etcd.example', 'http://etcd.example/v3', 'http://', 'http://me:secret@etcd.example'])(
    'refuses %s',
    (text) => expect(() => etcdUrl(text, false)).toThrow(/^etcd: (?!.*secret)/),
  );
});

describe.runIf(needs('etcd'))('the etcd store', () => {
  const scope = suiteScope();
  let etcd: Etcd;
  beforeAll(async () => {
    etcd = await new Etcd(scope, `http://${LOOPBACK}:${await freePort()}`).launch();
  });

  async function open(id: string, leaseSeconds = 60, etcdHistorySeconds = 0) {
    const { log, lines } = recordingLog();
    const store = new EtcdStore({ etcd: [etcd.url], etcdTlsDir: undefined, leaseSeconds, etcdHistorySeconds }, log);
    const events: StoreEvent[] = [];
    store.watch((event) => events.push(event));
    testScope().defer(() => store.close());
    await store.open(hostRecord(id));
    return Object.assign(store, { lines, events });
  }

  function rawClient() {
    const client = new Etcd3({ hosts: etcd.url, grpcOptions: { 'grpc.enable_http_proxy': 0 } });
    testScope().defer(() => client.close());
    return client;
  }

  const at = (host: string, ip: string, endpointId = `${host}-1`, tenant = 'blue') => ({
    tenant,
    ip,
    endpointId,
    host,
  });

  it('shows a write on every host after one refresh, and withdraws a host that closes', async () => {
    const [a, b] = [await open('a'), await open('b')];
    await a.publish([at('a', '10.0.0.1'), at('a', 'fd00::1')]);
    expect(a.address('blue', 'fd00::1')).toEqual(at('a', 'fd00::1'));
    await b.refresh();
    expect([...b.addresses()]).toHaveLength(2);
    await a.close();
    await b.refresh();
    expect([...b.addresses()]).toEqual([]);
    expect([...b.hosts().keys()]).toEqual(['b']);
  });

  it('lets one of two concurrent edits of a tenant win', async () => {
    const [a, b] = [await open('a'), await open('b')];
    const { revision } = await a.putTenant('edited', {}, null);
    await expect(b.putTenant('edited', {}, null)).rejects.toMatchObject({ code: 'precondition-failed' });
    const edits = [a, b].map((store, index) => store.putTenant('edited', { qos: { weight: index + 2 } }, revision));
    const outcomes = await Promise.allSettled(edits);
    expect(outcomes.map(({ status }) => status).sort()).toEqual(['fulfilled', 'rejected']);
    const winner = await Promise.any(edits);
    expect([a, b].map((store) => store.tenants().get('edited'))).toEqual([winner, winner]);
    for (const stale of [revision, 'nonsense']) {
      await expect(a.deleteTenant('edited', stale)).rejects.toMatchObject({ code: 'precondition-failed' });
    }
    expect(await a.deleteTenant('edited', winner.revision)).toBe(true);
    expect(await b.deleteTenant('edited')).toBe(false);
  });

  it('gives an address to one claimant in each tenant, and claims all or none', async () => {
    const [a, b] = [await open('a'), await open('b')];
    const race = await Promise.allSettled([a.publish([at('a', '10.0.1.1')]), b.publish([at('b', '10.0.1.1')])]);
    expect(race.filter(({ status }) => status === 'rejected')).toMatchObject([{ reason: { code: 'address-in-use' } }]);
    await a.publish([at('a', '10.0.1.2')]);
    await expect(b.publish([at('b', '10.0.1.3'), at('b', '10.0.1.2')])).rejects.toThrow(/10.0.1.2.*blue.*a-1 on a/);
    await expect(a.publish([at('a', '10.0.1.2', 'a-2')])).rejects.toMatchObject({ code: 'address-in-use' });
    expect(b.address('blue', '10.0.1.3')).toBeUndefined();
    await b.publish([at('b', '10.0.1.2', 'b-1', 'green')]);

    await a.withdraw([at('a', '10.0.1.2')]);
    await b.publish([at('b', '10.0.1.2')]);
    await a.withdraw([at('a', '10.0.1.2')]);
    await a.refresh();
    expect(a.address('blue', '10.0.1.2')).toEqual(at('b', '10.0.1.2'));
  });

  it('keeps what an earlier run left until it is withdrawn, and that run does not fight back', async () => {
    const earlier = await open('a', 2);
    await earlier.publish([at('a', '10.0.2.1')]);
    const later = await open('a');
    expect([...later.addresses()]).toEqual([at('a', '10.0.2.1')]);
    await later.withdraw([at('a', '10.0.2.1')]);
    await eventually(() => expect(earlier.lines.join()).toContain('another router has taken the host id a'));
    await later.refresh();
    expect([...later.addresses()]).toEqual([]);
  });

  it('publishes again after losing its lease', async () => {
    const a = await open('a', 2);
    await a.publish(Array.from({ length: 16 }, (_, index) => at('a', `10.0.3.${index}`)));
    const client = rawClient();
    const leases = async () => {
      const { kvs } = await client.getAll().prefix('/verbway/v1/addresses/').exec();
      return kvs.map(({ lease }) => lease);
    };
    const [lost] = await leases();
    await client.leaseClient.leaseRevoke({ ID: lost });
    await eventually(async () => expect(await leases()).toHaveLength(16));
    expect(await leases()).not.toContain(lost);
  });

  it('skips a damaged address, and never keeps the old version of a damaged tenant', async () => {
    const a = await open('a');
    const client = rawClient();
    for (const name of ['invalid', 'torn']) await a.putTenant(name, { peers: ['removed'] });
    await client.put('/verbway/v1/addresses/blue/10.0.4.1').value('{');
    await client.put('/verbway/v1/tenants/invalid').value('{"qos":{"rateLimit":"fast"}}');
    await client.put('/verbway/v1/tenants/torn').value('{');
    await eventually(() => expect(a.tenants().get('torn')?.spec).toBeNull());
    expect(a.tenants().get('invalid')?.spec).toEqual({ qos: { rateLimit: 'fast' } });
    expect(a.lines.filter((line) => line.includes('damaged'))).toHaveLength(1);
    await a.publish([at('a', '10.0.4.1')]);
    expect(a.address('blue', '10.0.4.1')).toEqual(at('a', '10.0.4.1'));
  });

  it('compacts old history, and goes on watching', async () => {
    const [a, b] = [await open('a', 60, 1), await open('b')];
    const { revision } = await a.putTenant('old', {});
    await a.putTenant('old', { qos: { weight: 2 } });
    const client = rawClient();
    const history = () => client.kv.range({ key: Buffer.from('/verbway/v1/tenants/old'), revision });
    await eventually(() => expect(history()).rejects.toThrow(/compacted/), 10_000);
    await client.put('/verbway/v1/tenants/after').value('{}');
    await eventually(() => a.tenants().has('after') && b.tenants().has('after'));
    expect(b.tenants().get('old')?.spec).toEqual({ qos: { weight: 2 } });
    expect(a.lines.join()).not.toContain('cannot compact');
  });

  it('applies a write once when it is sent again, and gives both copies the same outcome', async () => {
    const members = new Members([etcd.url], undefined);
    testScope().defer(() => members.close());
    const client = rawClient();
    const key = '/verbway/v1/tenants/once';
    const send = members.call.bind(members);
    let created: string | undefined;
    // Between the two copies, somebody else deletes what the first made.
    members.call = async (request) => {
      await send(request);
      created = (await client.get(key).exec()).kvs[0]?.mod_revision;
      await client.delete().key(key);
      return send(request);
    };
    const outcome = await new Transactions(members).commit([hasRevision(key, 0)], [put(key, '{}')]);
    expect(outcome).toEqual({ succeeded: true, revision: created });
    expect(await client.get(key)).toBeNull();
  });

  it('is reported as open', async () => {
    const detail = `open: etcd at ${etcd.url} serves callers that have no certificate`;
    expect(await checkEtcdAccess([etcd.url], undefined)).toMatchObject([{ outcome: 'fault', detail }]);
  });

  it('keeps its cache through an outage, refuses writes, and catches up afterwards', async () => {
    const [a, b] = [await open('a', 2), await open('b')];
    await b.publish([at('b', '10.0.5.1'), at('b', '10.0.5.2')]);
    await a.refresh();
    await etcd.program.stop('SIGKILL');
    try {
      await expect(b.putTenant('late', {})).rejects.toMatchObject({ code: 'unavailable' });
      expect(b.health().reachable).toBe(false);
      await b.withdraw([at('b', '10.0.5.1')]);
      await a.refresh();
      expect(a.address('blue', '10.0.5.1')).toBeDefined();
      await eventually(() => expect(a.events).toContainEqual({ kind: 'lease', held: false }));
    } finally {
      await etcd.launch();
    }
    await eventually(() => expect([...a.addresses()]).toEqual([at('b', '10.0.5.2')]));
    await eventually(() => expect(a.events).toContainEqual({ kind: 'lease', held: true }));
    await eventually(() => b.putTenant('late', {}));
    await eventually(() => a.tenants().has('late'));
  });
});
