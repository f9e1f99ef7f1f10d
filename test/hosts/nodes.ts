/** Routers' cluster parts in this process, on loopback, with a shared store in memory and no engine. */
import { existsSync } from 'node:fs';
import { connect, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { Type } from 'typebox';
import { type ClusterParts, startCluster } from '../../router/cluster/cluster.js';
import type { LinkSecurity } from '../../router/cluster/link-passes.js';
import { Peers, peerMethod } from '../../router/cluster/peers.js';
import type { LinkRef } from '../../router/engine/links.js';
import { Duplicates } from '../../router/registry/duplicates.js';
import { Hosting } from '../../router/registry/hosting.js';
import { StoreCache } from '../../router/store/cache.js';
import type { HostRecord, Store } from '../../router/store/store.js';
import { issueForHosts } from '../../src/cli/cluster-certificates.js';
import type { TenantSpec } from '../../src/common/schemas.js';
import { certificatesOf, type Scope } from '../support/index.js';
import { hostRecord, recordingLog } from './support.js';

const ping = peerMethod('test.ping', Type.Null());

export class SharedStore extends StoreCache {
  async refresh() {}

  setHost(id: string, host: HostRecord | undefined) {
    this.cacheHost(id, host && { ...host });
  }

  setTenant(name: string, spec: TenantSpec | undefined) {
    this.cacheTenant(name, spec && { spec, revision: '1' });
  }
}

/** The host's own folder, if `directory` is an authority's. */
async function folderOf(directory: string, id: string) {
  if (!existsSync(join(directory, 'ca.key'))) return directory;
  if (!existsSync(certificatesOf(directory, id))) await issueForHosts(directory, [id], 1);
  return certificatesOf(directory, id);
}

export async function startNode(
  scope: Scope,
  store: SharedStore,
  id: string,
  certificates: string,
  linkSecurity: LinkSecurity = 'tls',
  settings: Partial<ClusterParts['config']> = {},
) {
  const { log, lines } = recordingLog();
  const self = hostRecord(id);
  const peers = new Peers(id, log);
  const lost: string[] = [];
  peers.onHostLost((host) => lost.push(host));
  const engineCalls: string[] = [];
  const engine = {
    connectLink: async ({ id }: LinkRef) => void engineCalls.push(`connect ${id}`),
    markLink: async ({ id }: LinkRef, dscp: number) => void engineCalls.push(`mark ${id} ${dscp}`),
    setSenders: async () => {},
    excuseLink: async () => {},
    linkRoundTrip: async () => 0,
    closeLink: async ({ id }: LinkRef) => void engineCalls.push(`close ${id}`),
  };
  const tlsDir = await folderOf(certificates, id);
  const config = { store: 'etcd', advertise: '127.0.0.1', tlsDir, peerPort: 0, linkPort: 0, linkSecurity } as const;
  const parts = { config, log, store: store as unknown as Store, peers, self, engine, tenantNumber: () => 1 };
  const cluster = await startCluster({
    ...parts,
    config: { refusedHosts: undefined, ...config, ...settings },
    hosting: new Hosting(store),
    duplicates: new Duplicates(id),
  });
  scope.defer(() => cluster.close());
  store.setHost(id, self);
  peers.handle(ping, () => null);
  const reach = (host: string) => peers.request(host, ping, null, 500);
  return { self, peers, reach, cluster, lines, lost, engineCalls };
}

/** A TCP relay to a loopback port, whose connections a test can break. */
export async function relay(scope: Scope, port: number) {
  const sockets = new Set<Socket>();
  const server = createServer((near) => {
    const far = connect(port, '127.0.0.1');
    for (const socket of [near, far]) sockets.add(socket.setNoDelay().on('error', () => {}));
    near.pipe(far).pipe(near);
  });
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  const sever = () => {
    for (const socket of sockets) socket.destroy();
    sockets.clear();
  };
  scope.defer(() => {
    server.close();
    sever();
  });
  return { port: (server.address() as { port: number }).port, sever };
}
