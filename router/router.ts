import type { Logger } from 'pino';
import type { RouterConfig } from '../src/common/config.js';
import { DEFAULT_QUOTA } from '../src/common/tenant.js';
import { VERSION } from '../src/common/version.js';
import type { Cluster } from './cluster/cluster.js';
import { Peers } from './cluster/peers.js';
import { startConnectionManager } from './cm/start.js';
import { Control } from './control.js';
import { createStore } from './create-store.js';
import { type EngineEvent, loadAddon } from './engine/addon.js';
import { EngineTenants } from './engine/tenants.js';
import { startNicPath } from './nic/start.js';
import type { Parts } from './parts.js';
import { Registry } from './registry/registry.js';
import { startRest } from './rest/server.js';
import { Clients } from './sessions/clients.js';
import { Quotas, routerCaps } from './sessions/quotas.js';
import { RefusalLog } from './sessions/refusal-log.js';
import { FairScheduler } from './sessions/scheduler.js';
import { CommandTable } from './sessions/table.js';
import type { HostRecord } from './store/store.js';
import { Verbs } from './verbs/verbs.js';
import { SysfsTrees } from './wiring/sysfs.js';

export interface Router {
  readonly parts: Parts;
  /** Ends every client. Endpoints and attachments stay on disk for the next run. */
  close(): Promise<void>;
}

/** Adds a step to the shutdown, which runs them latest first. */
type Defer = (step: () => unknown) => void;

async function createParts(config: RouterConfig, log: Logger, onEvent: (event: EngineEvent) => void): Promise<Parts> {
  const addon = loadAddon();
  const store = await createStore(config, log);
  const registry = new Registry({ config, store, log });
  const busyPoll = config.busyPoll ? { busyPollCpus: config.busyPoll } : {};
  const engine = addon.createEngine({ threads: config.engineThreads, ...busyPoll }, onEvent);
  return {
    config,
    log,
    addon,
    engine,
    tenants: new EngineTenants(engine, log),
    store,
    registry,
    peers: new Peers(config.hostId, log),
    quotas: new Quotas(
      (tenant) => registry.tenant(tenant)?.settings.quota ?? DEFAULT_QUOTA,
      routerCaps(config.maxSharedBytes),
    ),
    refusals: new RefusalLog(log),
    scheduler: new FairScheduler(),
    table: new CommandTable(),
  };
}

function followRegistry({ registry, tenants, refusals }: Parts, clients: Clients): void {
  registry.on('tenant-changed', (tenant) => {
    tenants.setTenant(tenant);
    for (const client of clients.all()) if (client.tenant === tenant.name) client.invalidateQueries();
  });
  registry.on('tenant-removed', (name) => {
    tenants.removeTenant(name, clients.disconnect(clients.all().filter((client) => client.tenant === name)));
    refusals.forgetTenant(name);
  });
  registry.on('endpoint-added', (endpoint) => tenants.setEndpoint(endpoint));
  registry.on('endpoint-changed', (endpoint) => {
    tenants.setEndpoint(endpoint);
    for (const client of clients.of(endpoint.id)) client.invalidateQueries();
  });
  registry.on('endpoint-removed', (endpoint) => {
    tenants.removeEndpoint(endpoint, clients.disconnect(clients.of(endpoint.id)));
    refusals.forgetEndpoint(endpoint.id);
  });
  registry.on('attachment-bound', ({ id }) => clients.attachmentBound(id));
}

/** gRPC is slow to load, and a router that stands alone does not need it. */
async function joinCluster(parts: Parts, self: HostRecord): Promise<Cluster> {
  const { startCluster } = await import('./cluster/cluster.js');
  return startCluster({ ...parts, self, tenantNumber: (name) => parts.tenants.numberOf(name) });
}

async function assemble(config: RouterConfig, log: Logger, defer: Defer): Promise<Parts> {
  const parts = await createParts(config, log, (event) => {
    if (event.kind === 'qpError') verbs.qpFailed(event.client, event.qpn, event.reason);
    else if (event.kind === 'busy') verbs.qpsAreBusy(event.client, event.qpn, event.peerQpn, event.addressHandle);
    else if (event.kind === 'clientFailed') clients.failed(event.client, event.reason);
    else if (event.kind === 'linkDown') cluster?.links.down(event.link, event.reason);
  });
  const { engine, store, registry } = parts;
  defer(() => engine.stop());
  const sysfs = new SysfsTrees(registry, log);
  const clients = new Clients(parts);
  const verbs = new Verbs(parts);
  startConnectionManager(parts);
  followRegistry(parts, clients);

  const startedAt = new Date().toISOString();
  const self: HostRecord = { id: config.hostId, version: VERSION, backend: config.backend, startedAt };
  const cluster = config.store === 'file' ? undefined : await joinCluster(parts, self);
  defer(() => cluster?.close());
  verbs.links = cluster?.links;
  await store.open(self);
  defer(() => store.close());
  const nic = config.backend === 'verbs' ? await startNicPath(parts, clients, sysfs) : undefined;
  defer(() => nic?.close());
  defer(() => clients.close());
  defer(() => registry.close());
  await registry.start({
    open: (attachment) => clients.listen(attachment),
    close: ({ id }) => clients.stopListening(id),
  });
  verbs.multicast.catchUp();

  const rest = await startRest({ ...parts, control: new Control(parts, clients, verbs, sysfs) });
  defer(() => rest.close());
  return parts;
}

/** Resolves once the router serves REST. If it rejects, nothing is left running. */
export async function startRouter(config: RouterConfig, log: Logger): Promise<Router> {
  const steps: (() => unknown)[] = [];
  const close = async (): Promise<void> => {
    for (const step of steps.splice(0).reverse()) {
      try {
        await step();
      } catch (err) {
        log.error({ err }, 'a step of the shutdown failed');
      }
    }
  };
  try {
    return { parts: await assemble(config, log, (step) => steps.push(step)), close };
  } catch (error) {
    await close();
    throw error;
  }
}
