import { Type } from 'typebox';
import { messageOf } from '../../src/common/errors.js';
import { type HostView, StatusView } from '../../src/common/report-schemas.js';
import { VERSION } from '../../src/common/version.js';
import { peerMethod } from '../cluster/peers.js';
import type { HostRecord } from '../store/store.js';
import { answerLinkTrials, describePeers, tryLink } from './link-health.js';
import type { ObservedParts } from './parts.js';

const GET_STATUS = peerMethod('status.get', Type.Object({}), StatusView);
const STARTED_AT = new Date(performance.timeOrigin).toISOString();

export function localStatus({ config, store, registry, control, cluster }: ObservedParts): StatusView {
  const tenants = registry.tenants.list();
  return {
    host: config.hostId,
    version: VERSION,
    backend: config.backend,
    startedAt: STARTED_AT,
    draining: control.isDraining(),
    store: { kind: store.kind, ...store.health() },
    tenants: tenants.length,
    endpoints: registry.endpoints().length,
    clients: control.clientCount(),
    qps: tenants.reduce((sum, { name }) => sum + control.usage(name).qps, 0),
    revocations: cluster?.revocations(),
  };
}

export async function statusWithPeers(parts: ObservedParts): Promise<StatusView> {
  return { ...localStatus(parts), peers: await describePeers(parts) };
}

export function answerStatusRequests(parts: ObservedParts): void {
  parts.peers.handle(GET_STATUS, () => statusWithPeers(parts));
  answerLinkTrials(parts);
}

/** Asks a router for its status, over the same connection that rdma_cm uses. */
export async function askHost({ peers }: ObservedParts, { id, version, address }: HostRecord): Promise<HostView> {
  try {
    return { id, version, address, status: await peers.request(id, GET_STATUS, {}) };
  } catch (error) {
    return { id, version, address, error: messageOf(error) };
  }
}

/** Also tries the link between this router and each that answers. */
export async function askAllHosts(parts: ObservedParts): Promise<HostView[]> {
  await parts.store.refresh();
  const hosts = [...parts.store.hosts().values()].sort((a, b) => a.id.localeCompare(b.id, 'en', { numeric: true }));
  const { self } = parts.peers;
  return Promise.all(
    hosts.map(async (host) => {
      const view = await askHost(parts, host);
      return view.status && host.id !== self ? { ...view, link: await tryLink(parts, self, host.id) } : view;
    }),
  );
}
