import { join } from 'node:path';
import { pino } from 'pino';
import { onTestFinished } from 'vitest';
import { Registry } from '../../router/registry/registry.js';
import { EtcdStore } from '../../router/store/etcd/etcd-store.js';
import { FileStore } from '../../router/store/file.js';
import type { Store } from '../../router/store/store.js';
import { freePort, hostRecord, LOOPBACK } from '../hosts/support.js';
import { Etcd, type Scope } from '../support/index.js';
import { testScope } from '../support/vitest.js';

const log = pino({ level: 'silent' });

export async function startEtcd(scope: Scope, url?: string) {
  return new Etcd(scope, url ?? `http://${LOOPBACK}:${await freePort()}`).launch();
}

export function etcdStore({ url }: Etcd) {
  return new EtcdStore({ etcd: [url], etcdTlsDir: undefined, leaseSeconds: 4 }, log);
}

/** A registry in the test's own process, by default on the file store in its state directory. */
export async function startRegistry(directory = testScope().directory(), given?: Store, hostId = 'here') {
  const [runDir, stateDir] = [join(directory, 'run'), join(directory, 'state')];
  const store = given ?? new FileStore(stateDir);
  await store.open(hostRecord(hostId));
  const config = { runDir, stateDir, hostId, backend: 'soft' as const };
  const registry = new Registry({ config, store, log });
  const served = new Set<string>();
  await registry.start({ open: ({ id }) => void served.add(id), close: ({ id }) => void served.delete(id) });
  const stop = async () => {
    await registry.close();
    await store.close();
  };
  onTestFinished(stop);
  const attach = (tenant: string, addresses: string[], more = {}) =>
    registry.createAttachment({ endpoint: { tenant, addresses }, createTenant: true, ...more });
  const endpoint = async (tenant: string, ...addresses: string[]) => {
    await registry.tenants.ensure(tenant);
    return registry.createEndpoint({ tenant, addresses });
  };
  return { directory, runDir, stateDir, config, store, registry, served, attach, endpoint, stop };
}
