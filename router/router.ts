import type { Logger } from 'pino';
import type { RouterConfig } from '../src/common/config.js';
import { DEFAULT_QUOTA } from '../src/common/tenant.js';
import { VERSION } from '../src/common/version.js';
import { workloadOf } from '../src/common/workload.js';
import { Captures } from './capture/captures.js';
import type { Cluster } from './cluster/cluster.js';
import { Peers } from './cluster/peers.js';
import { startConnectionManager } from './cm/start.js';
import { controlClients, controlTraffic } from './control.js';
import { createStore } from './create-store.js';
import { loadAddon } from './engine/addon.js';
import { EngineTenants } from './engine/tenants.js';
import { Failures } from './monitoring/failures.js';
import { TrafficMeter } from './monitoring/traffic.js';
import { type RunningNic, startNic } from './nic/start.js';
import { GID_CHANGE_EVENT, PortEvent } from './protocol/constants.js';
import { Hosting } from './registry/hosting.js';
import { Registry } from './registry/registry.js';
import { prepareRest } from './rest/server.js';
import { Clients } from './sessions/clients.js';
import { addSessionCommands } from './sessions/commands.js';
import { Continuity } from './sessions/continuity.js';
import { addReturnCommands } from './sessions/declarations.js';
import { Listeners } from './sessions/listeners.js';
import { Quotas, routerCaps } from './sessions/quotas.js';
import { RefusalLog } from './sessions/refusal-log.js';
import { Rings } from './sessions/rings.js';
import { FairScheduler } from './sessions/scheduler.js';
import { CommandTable } from './sessions/table.js';
import { mayBypassSwitch } from './soft/bypass.js';
import { Channels } from './soft/channels.js';
import { SoftPath } from './soft/soft-path.js';
import type { HostRecord } from './store/store.js';
import { AddressBook } from './verbs/address-book.js';
import { addAddressHandleCommands } from './verbs/address-handle.js';
import { addArenaCommands } from './verbs/arenas.js';
import type { PlanesOf } from './verbs/data-plane.js';
import { addDeviceCommands } from './verbs/device.js';
import { GroupSenders } from './verbs/group-senders.js';
import { keepQps } from './verbs/kept-qps.js';
import { addLeaseCommand } from './verbs/lease.js';
import { addMemoryCommands } from './verbs/memory.js';
import { Multicast } from './verbs/multicast.js';
import { type Links, Paths } from './verbs/paths.js';
import { PortStates } from './verbs/port-states.js';
import { addQpCommands } from './verbs/qp-commands.js';
import { QpTable } from './verbs/qp-table.js';
import { addQueueCommands } from './verbs/queues.js';
import { KeptXrc } from './verbs/xrc/kept.js';
import { Xrc } from './verbs/xrc/xrc.js';
import { SysfsCounters } from './wiring/counters.js';
import { SysfsTrees } from './wiring/sysfs.js';

export interface Router {
  readonly registry: Registry;
  /** Endpoints, attachments and the records of their processes stay on disk for the next run. */
  close(ending: Ending): Promise<void>;
}

export interface Ending {
  /** The next run is waiting to take over. */
  hasSuccessor: boolean;
}

/** How one run of the router follows another. */
export interface Succession {
  /** Resolves once the directories and ports are this run's. */
  takeOver(): Promise<void>;
  /** Starts the next run, and has this one stop. */
  restart(): Promise<void>;
}

/** Adds a step to the shutdown, which runs them latest first. */
type Step = (ending: Ending) => unknown;
type Defer = (step: Step) => void;

/** Keeps the engine and the connected processes in step with the tenants and endpoints. */
function followRegistry(registry: Registry, tenants: EngineTenants, clients: Clients): void {
  registry.on('tenant-changed', (tenant) => {
    tenants.setTenant(tenant);
    for (const client of clients.all()) if (client.tenant === tenant.name) client.invalidateQueries();
  });
  registry.on('tenant-removed', (name) => {
    tenants.removeTenant(name, clients.disconnect(clients.all().filter((client) => client.tenant === name)));
  });
  registry.on('endpoint-added', (endpoint) => tenants.setEndpoint(endpoint));
  registry.on('endpoint-changed', (endpoint) => {
    tenants.setEndpoint(endpoint);
    for (const client of clients.of(endpoint.id)) client.invalidateQueries();
  });
  registry.on('endpoint-removed', (endpoint) => {
    tenants.removeEndpoint(endpoint, clients.disconnect(clients.of(endpoint.id)));
  });
}

/** Makes every part, lowest layer first, and hands each what it uses. */
async function assemble(config: RouterConfig, log: Logger, succession: Succession, defer: Defer): Promise<Registry> {
  let cluster: Cluster | undefined;
  let nic: RunningNic | undefined;

  const addon = loadAddon();
  const store = await createStore(config, log);
  const registry = new Registry({ config, store, log });
  const hosting = new Hosting(store);
  const sysfs = new SysfsTrees(
    registry,
    (endpoint) => planesOf(endpoint).map(({ place }, device) => ({ place, isDown: ports.isDown(endpoint, device) })),
    log,
  );
  const peers = new Peers(config.hostId, log);
  const busyPoll = config.busyPoll ? { busyPollCpus: config.busyPoll } : {};
  const engine = addon.createEngine({ threads: config.engineThreads, ...busyPoll }, (event) => {
    if (event.kind === 'qpError')
      xrc.failed(event.qpn, event.reason) || qps.failed(event.client, event.qpn, event.reason);
    else if (event.kind === 'busy') soft.qpsAreBusy(event.client, event.qpn, event.peerQpn, event.addressHandle);
    else if (event.kind === 'clientFailed') rings.failed(event.client, event.reason);
    else if (event.kind === 'linkBusy') cluster?.links.stripes.open(event.link);
    else if (event.kind === 'linkDown') cluster?.links.down(event.link, event.reason);
  });
  defer(() => engine.stop());
  const tenants = new EngineTenants(engine, log);
  const report = (change: Promise<unknown>): void => tenants.report(change);

  // Sessions
  const quotas = new Quotas(
    (tenant) => registry.tenant(tenant)?.settings.quota ?? DEFAULT_QUOTA,
    routerCaps(config.maxSharedBytes),
  );
  const [table, scheduler, refusals] = [new CommandTable(), new FairScheduler(), new RefusalLog(log)];
  const clients = new Clients(quotas, scheduler, log);
  const rings = new Rings(engine, tenants, addon.sharedBytesPerClient);
  const continuity = new Continuity(config, addon, clients, log);
  const service = { addon, clients, continuity, dispatch: { table, scheduler, refusals } };
  const listeners = new Listeners(service, registry, config.pendingTimeout);
  addSessionCommands(
    table,
    rings,
    (endpoint) => planesOf(endpoint).length,
    (client) => counters.follow(client),
  );
  registry.on('endpoint-readdressed', ({ id }) => {
    for (const client of clients.of(id)) rings.announce(client, GID_CHANGE_EVENT);
  });
  addReturnCommands(table, refusals);
  continuity.addCommands(table);
  followRegistry(registry, tenants, clients);
  registry.on('tenant-changed', ({ name }) => quotas.recallLoans(name));
  registry.on('tenant-removed', (name) => refusals.forgetTenant(name));
  refusals.workloadOf = (id) => {
    const endpoint = registry.endpoint(id);
    return endpoint && workloadOf(endpoint);
  };

  // Data planes
  const captures = new Captures(engine, tenants, ({ tenant }) => channels.review(tenant), log);
  registry.on('endpoint-removed', ({ id }) => captures.stop(id));
  const channels = new Channels(
    addon,
    engine,
    (endpoint, other) =>
      mayBypassSwitch(registry.tenant(endpoint.tenant), endpoint, tenants.faultsOf(endpoint.id)) &&
      !captures.isCaptured(endpoint.id) &&
      registry.policy.allowsAll(endpoint, other),
    log,
  );
  const soft = new SoftPath({ engine, channels, report });
  const planesOf: PlanesOf = ({ dataPath }) => (dataPath === 'nic' && nic?.paths) || [soft];
  const ports = new PortStates(tenants, planesOf, (endpoint, device, down) => {
    sysfs.update(endpoint);
    for (const client of clients.of(endpoint.id))
      rings.announce(client, down ? PortEvent.ERR : PortEvent.ACTIVE, device);
  });
  channels.addCommands(table);
  registry.on('tenant-changed', ({ name }) => channels.review(name));
  registry.on('endpoint-changed', ({ tenant }) => channels.review(tenant));
  registry.on('policy-changed', () => registry.policy.followsPods && channels.review());
  registry.on('endpoint-added', (endpoint) => ports.review(endpoint));
  registry.on('endpoint-removed', (endpoint) => ports.forget(endpoint));

  // Verbs and rdma_cm objects
  const links = (): Links | undefined => cluster?.links;
  const paths = new Paths(registry, links);
  const multicast = new Multicast(
    peers,
    store,
    tenants,
    links,
    new GroupSenders(registry, store, engine, tenants),
    hosting,
  );
  const qps = new QpTable(registry, refusals, multicast);
  addDeviceCommands(table, planesOf, ports);
  addMemoryCommands(table, planesOf);
  addArenaCommands(table, addon, engine);
  addLeaseCommand(table);
  addQueueCommands(table);
  continuity.onRestore((client, record) => keepQps({ numbers: soft.qpNumbers, engine, tenants }, client, record));
  addQpCommands(table, qps, paths, multicast);
  const keptXrc = new KeptXrc({ numbers: soft.qpNumbers, engine, tenants });
  continuity.onRestore((client, record) => keptXrc.keep(client, record));
  const xrc = new Xrc(soft, engine, qps, paths, keptXrc, report);
  xrc.addCommands(table, planesOf);
  addAddressHandleCommands(table, {
    book: new AddressBook(registry, store),
    paths,
    policy: registry.policy,
    engine,
    report,
  });
  registry.on('tenant-changed', ({ name }) => multicast.tenantChanged(name));

  const control = {
    restart: succession.restart,
    ...controlClients(clients, quotas, refusals),
    ...controlTraffic(qps, tenants, engine, (endpoint) => {
      channels.review(endpoint.tenant);
      ports.review(endpoint);
    }),
  };
  const meter = new TrafficMeter({ registry, control, engine });
  const failures = new Failures({ registry, control }, meter);
  const counters = new SysfsCounters(registry, { meter, hasClients: () => clients.all().length > 0 }, log);
  tenants.onEndpointEnded = (endpoint, last) => {
    const keepFailures = async (): Promise<void> => {
      failures.keep(endpoint, await meter.close(endpoint, last));
      refusals.forgetEndpoint(endpoint.id);
    };
    report(keepFailures());
  };
  const rest = await prepareRest(
    { config, log, store, registry, engine, peers, cluster, nicDoctor: undefined, control, meter, captures },
    failures,
  );
  // gRPC is slow to load, and a router that stands alone does not need it.
  const joinCluster = config.store === 'file' ? undefined : (await import('./cluster/cluster.js')).startCluster;
  await store.warmUp?.();

  // Programs may be waiting from here on, so all that is slow has come before.
  await succession.takeOver();
  registry.on('endpoint-added', (endpoint) => continuity.restore(endpoint));
  continuity.load();
  defer(() => continuity.close());

  if (config.backend === 'verbs') {
    nic = await startNic(
      {
        config,
        log,
        engine,
        peers,
        registry,
        store,
        hosting,
        soft,
        quotas,
        refusals,
        member: (host) => cluster?.member(host),
      },
      {
        portChanged: () => {
          for (const endpoint of registry.endpoints()) ports.review(endpoint);
        },
        deviceLost: (device) =>
          void clients.disconnect(
            clients.all().filter((one) => one.endpoint.dataPath === 'nic' && one.hasOpen(device)),
          ),
      },
    );
  }
  defer(() => nic?.close());
  const cm = startConnectionManager({
    addon,
    config,
    continuity,
    gateway: nic?.gateway,
    peers,
    qps,
    quotas,
    refusals,
    registry,
    store,
    table,
    witness: (message) => captures.witness(message),
  });

  const servePeers = peers.hold();
  const startedAt = new Date().toISOString();
  const self: HostRecord = { id: config.hostId, version: VERSION, backend: config.backend, startedAt };
  if (joinCluster) {
    const tenantNumber = (name: string): number => tenants.numberOf(name);
    cluster = await joinCluster({
      hosting,
      duplicates: registry.duplicates,
      config,
      log,
      store,
      peers,
      engine,
      self,
      tenantNumber,
      chooseCarrier: nic?.links.choose,
      portCount: nic?.links.portCount,
    });
    nic?.links.follow(cluster.links);
  }
  defer(() => cluster?.close());
  await store.open(self);
  defer(({ hasSuccessor }) =>
    store.close(hasSuccessor ? 0 : continuity.isExpectedBack ? config.restartTimeout : undefined),
  );
  defer(() => nic?.stop());
  defer(() => clients.close(() => listeners.closeAll()));
  defer(() => registry.close());
  await registry.start(listeners);
  continuity.summon();
  servePeers();
  cm.catchUp();
  multicast.catchUp();

  await rest.listen({ cluster, nicDoctor: nic?.doctor });
  defer(() => rest.close());
  return registry;
}

/** Resolves once the router serves REST. If it rejects, nothing is left running. */
export async function startRouter(config: RouterConfig, log: Logger, succession: Succession): Promise<Router> {
  const steps: Step[] = [];
  const close = async (ending: Ending): Promise<void> => {
    for (const step of steps.splice(0).reverse()) {
      try {
        await step(ending);
      } catch (err) {
        log.error({ err }, 'a step of the shutdown failed');
      }
    }
  };
  try {
    return { registry: await assemble(config, log, succession, (step) => steps.push(step)), close };
  } catch (error) {
    await close({ hasSuccessor: false });
    throw error;
  }
}
