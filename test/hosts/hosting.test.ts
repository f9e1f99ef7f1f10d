import { Type } from 'typebox';
import { beforeAll, describe, expect, it } from 'vitest';
import { peerMethod } from '../../router/cluster/peers.js';
import { cmNotice, type Notice } from '../../router/cm/messages.js';
import { PortSpace } from '../../router/protocol/commands/cm.js';
import { Hosting } from '../../router/registry/hosting.js';
import { EtcdStore } from '../../router/store/etcd/etcd-store.js';
import type { PublishedAddress } from '../../router/store/store.js';
import { aided, listening } from '../programs/stock-aid.js';
import { certificatesOf, Etcd, eventually, makeCertificates, Namespace, needs, Router } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { SharedStore, startNode } from './nodes.js';
import { freePort, hostRecord, LOOPBACK, recordingLog } from './support.js';

describe('who hosts what', () => {
  class Addresses extends SharedStore {
    set(ip: string, host?: string) {
      this.cacheAddress('blue', ip, host === undefined ? host : { tenant: 'blue', ip, endpointId: `ep-${ip}`, host });
    }
  }

  it('follows the store, but outlasts a lost lease', async () => {
    const store = new Addresses();
    const hosting = new Hosting(store);
    const ipsOn = async (host: string) => {
      await new Promise(setImmediate);
      return hosting.addressesOf(host, 'blue').map(({ ip }) => ip);
    };
    store.setHost('b', hostRecord('b'));
    for (const ip of ['1', '2', '3']) store.set(ip, 'b');
    store.set('1');
    expect(await ipsOn('b')).toEqual(['2', '3']);
    for (const ip of ['2', '3']) store.set(ip);
    store.setHost('b', undefined);
    expect(await ipsOn('b')).toEqual(['2', '3']);
    store.set('2', 'c');
    expect([await ipsOn('b'), await ipsOn('c')]).toEqual([['3'], ['2']]);
    hosting.forget('b');
    expect([await ipsOn('b'), hosting.hasTenant('b', 'blue')]).toEqual([[], false]);
  });
});

/** Beside a real router, two members with good certificates: `owner` hosts an endpoint of the tenant, `other` none. */
describe.runIf(needs('root', 'etcd', 'rping'))('a call for an endpoint', () => {
  const scope = suiteScope();
  const source = { endpointId: 'ep-owned', ip: '10.5.0.2', port: 5000 };
  let router: Router;
  let owner: Awaited<ReturnType<typeof join>>;
  let other: typeof owner;

  async function join(etcd: Etcd, authority: string, id: string, ...addresses: PublishedAddress[]) {
    const store = new EtcdStore({ etcd: [etcd.url], etcdTlsDir: undefined, leaseSeconds: 60 }, recordingLog().log);
    const node = await startNode(scope, Object.assign(store, { setHost() {} }) as never, id, authority);
    const notices: Notice[] = [];
    node.peers.handle(cmNotice, (notice) => void notices.push(notice));
    await store.open(node.self);
    scope.defer(() => store.close());
    await store.publish(addresses);
    return { ...node, store, notices };
  }

  beforeAll(async () => {
    const etcd = await new Etcd(scope, `http://${LOOPBACK}:${await freePort()}`).launch();
    const authority = await makeCertificates(scope, 'real', 'owner', 'other');
    const args = [
      ...['--store=etcd', `--etcd=${etcd.url}`, '--host-id=real', `--tls-dir=${certificatesOf(authority, 'real')}`],
      ...['--advertise=127.0.0.1', '--peer-port=0', '--link-port=0'],
    ];
    router = await Router.start(scope, { namespace: Namespace.current(scope), args });
    await router.api('PUT', '/v1/tenants/blue', {});
    owner = await join(etcd, authority, 'owner', { ...source, tenant: 'blue', host: 'owner' });
    other = await join(etcd, authority, 'other');
  });

  it('opens a connection only from the router that hosts it, in its own tenant', async () => {
    const rping = aided(['stdbuf', '-oL', 'rping', '-s', '-d', '-a', '0.0.0.0', '-p', '7000']);
    const options = { tenant: 'blue', flags: ['--ip=10.5.0.1'] };
    const server = await listening(router.start(await Namespace.create(scope), rping, options));
    const [{ id }] = await router.api('GET', '/v1/endpoints');
    const connect = ({ peers }: typeof owner, connection: string, sourceTenant = 'blue') => {
      const target = { endpointId: id, ip: '10.5.0.1', port: 7000 };
      const request = { source, sourceTenant, target, portSpace: PortSpace.tcp, datagram: false, psn: 1 };
      peers.notify('real', cmNotice, { connection, to: 'passive', message: 'request', request });
    };

    connect(other, 'for another host');
    connect(owner, 'for another tenant', 'green');
    await eventually(() => expect([other.notices.length, owner.notices.length]).toEqual([1, 1]));
    expect(server.stdout).not.toContain('CONNECT_REQUEST');
    connect(owner, 'its own');
    await server.printed(/CONNECT_REQUEST/);
    await server.stop();
  });

  it("gets a group's datagrams only for a router that hosts the tenant", async () => {
    const announce = peerMethod('multicast.membership', Type.Any(), Type.Null());
    const membership = { tenant: 'green', gid: `ff${'0'.repeat(29)}1`, member: true };
    const linksTo = async (host: string) =>
      (await router.api('GET', '/v1/status')).peers.find((peer) => peer.host === host).links;
    await router.api('PUT', '/v1/tenants/green', {});
    await other.peers.request('real', announce, membership);
    expect(await linksTo('other')).toBe(0);
    await other.store.publish([{ tenant: 'green', ip: '10.6.0.1', endpointId: 'ep-green', host: 'other' }]);
    await eventually(async () => expect(await linksTo('other')).toBe(1));
  });

  it("is never led to a local endpoint by another router's record", async () => {
    const { id } = await router.api('PUT', '/v1/endpoints/secret', { tenant: 'green', addresses: ['10.6.0.9'] });
    await router.api('PUT', '/v1/endpoints/caller', { tenant: 'blue', addresses: ['10.5.0.8'] });
    await other.store.publish([{ tenant: 'blue', ip: '10.5.0.9', endpointId: id, host: 'other' }]);
    expect(await router.api('GET', '/v1/reachability?from=caller&to=blue/10.5.0.9')).toContainEqual(
      expect.objectContaining({ subject: 'address', outcome: 'fault' }),
    );
  });
});
