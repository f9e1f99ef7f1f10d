import { beforeAll, describe, expect, it } from 'vitest';
import { connectMember } from '../../router/store/etcd/connection.js';
import { EtcdStore } from '../../router/store/etcd/etcd-store.js';
import { Etcd, eventually, needs } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';
import { hostRecord, LOOPBACK, recordingLog } from './support.js';

describe.runIf(needs('etcd'))('an etcd of three members', () => {
  const scope = suiteScope();
  const peerUrls = [0, 1, 2].map((index) => `http://${LOOPBACK}:${2390 + index}`);
  const members = peerUrls.map((peerUrl, index) => {
    const cluster = ['--name', `m${index}`, '--initial-cluster', peerUrls.map((url, at) => `m${at}=${url}`).join()];
    const peer = ['--listen-peer-urls', peerUrl, '--initial-advertise-peer-urls', peerUrl];
    const timing = ['--heartbeat-interval', '50', '--election-timeout', '500', '--pre-vote'];
    return new Etcd(scope, `http://${LOOPBACK}:${2380 + index}`, undefined, [...cluster, ...peer, ...timing]);
  });
  beforeAll(async () => {
    await Promise.all(members.map((member) => member.launch()));
    // Stopped one by one, the last members would wait to hand over the leadership.
    scope.defer(() => Promise.all(members.map(({ program }) => program.stop('SIGKILL'))));
  });

  function clientOf({ url }: Etcd) {
    const client = connectMember(url, undefined);
    testScope().defer(() => client.close());
    return client;
  }

  /** The members, starting with one in that role. */
  async function startingWith(role: string) {
    const client = clientOf(members[0]);
    const [{ leader }, list] = [await client.maintenance.status(), await client.cluster.memberList({})];
    const first = list.members.find(({ ID }) => (ID === leader) === (role === 'leader'))?.clientURLs[0];
    return members.toSorted((a, b) => Number(b.url === first) - Number(a.url === first));
  }

  async function open(id: string, order: Etcd[]) {
    const config = { etcd: order.map(({ url }) => url), etcdTlsDir: undefined, leaseSeconds: 60 };
    const store = new EtcdStore(config, recordingLog().log);
    testScope().defer(() => store.close());
    await store.open(hostRecord(id));
    return store;
  }

  function hang({ program }: Etcd) {
    const wake = () => program.signalGroup('SIGCONT');
    program.signalGroup('SIGSTOP');
    testScope().defer(wake);
    return wake;
  }

  it.each(['follower', 'leader'])(
    'takes every write while a %s hangs, and repeats none when it wakes',
    async (role) => {
      const order = await startingWith(role);
      const [a, b] = [await open('a', order), await open('b', order)];
      const wake = hang(order[0]);
      await a.putTenant(role, {}, null);
      for (let weight = 1; weight <= 10; weight++) await a.putTenant(role, { qos: { weight } });
      await a.publish([{ tenant: role, ip: '10.0.0.1', endpointId: 'a-1', host: 'a' }]);
      await eventually(() => expect(b.address(role, '10.0.0.1')).toBeDefined());
      expect(await a.deleteTenant(role)).toBe(true);

      wake();
      const woken = clientOf(order[0]);
      await eventually(() => woken.put('awake').value(''));
      expect(await woken.get(`/verbway/v1/tenants/${role}`)).toBeNull();
    },
  );

  it('catches up when what its watch missed has been compacted', async () => {
    const order = await startingWith('follower');
    const a = await open('a', order);
    await a.putTenant('gone', {});
    hang(order[0]);
    const other = clientOf(order[1]);
    await other.delete().key('/verbway/v1/tenants/gone');
    await other.put('/verbway/v1/tenants/missed').value('{}');
    const { header } = await other.put('elsewhere').value('');
    await other.kv.compact({ revision: header.revision });
    await eventually(() => a.tenants().has('missed') && !a.tenants().has('gone'));
    await other.put('/verbway/v1/tenants/next').value('{}');
    await eventually(() => a.tenants().has('next'));
  });
});
