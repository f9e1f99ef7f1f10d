/** `--backend verbs`: opens the host's devices, and starts what uses them. */

import { existsSync } from 'node:fs';
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { RouterConfig } from '../../src/common/config.js';
import { MOST_DEVICES } from '../../src/common/devices.js';
import type { Gateway } from '../cm/outside.js';
import type { Engine } from '../engine/addon.js';
import type { Hosting } from '../registry/hosting.js';
import type { Registry } from '../registry/registry.js';
import type { SoftPath } from '../soft/soft-path.js';
import type { HostRecord, Store } from '../store/store.js';
import { NicDoctor } from './doctor.js';
import { Exposures, REST_MS } from './exposures.js';
import { Grants } from './grants.js';
import { lockableBytes } from './host-device.js';
import { Meetings } from './meetings.js';
import { NicPath } from './nic-path.js';
import { marksOf, openRails, type Rail } from './rail.js';
import { RdmaLinks } from './rdma-links.js';
import { type GatewayNeeds, startGateway } from './start-gateway.js';

const PEER_TIMEOUT_MS = 10_000;
/** Exists while QPs on other hosts may hold this router's grants, and so after a crash. */
const GRANTS_MARKER = 'nic-grants.v1';

export interface NicNeeds extends GatewayNeeds {
  config: RouterConfig;
  engine: Engine;
  hosting: Pick<Hosting, 'confirm'>;
  registry: Pick<Registry, 'mayTalk' | 'tenant' | 'tenants' | 'on'>;
  store: Pick<Store, 'watch' | 'hosts' | 'refresh'>;
  soft: SoftPath;
  member(host: string): HostRecord | undefined;
}

export interface NicListener {
  /** `portDown` may have changed. */
  portChanged(): void;
  /** Disconnect its clients: their libraries report that as IBV_EVENT_DEVICE_FATAL. */
  deviceLost(device: number): void;
}

export interface RunningNic {
  /** One for each port that worked at the start. rdma_cm, and so every peer outside Verbway, uses the first. */
  readonly paths: readonly NicPath[];
  readonly links: RdmaLinks;
  readonly gateway: Gateway;
  readonly doctor: NicDoctor;
  /** After the clients have closed, and while other routers can still be called. */
  stop(): Promise<void>;
  /** After the links. */
  close(): Promise<void>;
}

/** `settled` resolves when no QP can still be aimed here on an earlier run's word. */
async function markGrants(
  config: RouterConfig,
  log: Logger,
): Promise<{ settled: Promise<void>; clear(): Promise<void> }> {
  const marker = join(config.stateDir, GRANTS_MARKER);
  const crashed = existsSync(marker);
  if (crashed) log.warn(`the last run left grants behind: no QP on the NIC path connects for ${config.leaseSeconds} s`);
  if (config.store !== 'file') {
    await mkdir(config.stateDir, { recursive: true });
    await writeFile(marker, '');
  }
  let waitedOut = !crashed;
  const settled = sleep(crashed ? config.leaseSeconds * 1000 : 0, undefined, { ref: false }).then(() => {
    waitedOut = true;
  });
  return { settled, clear: async () => void (waitedOut && (await rm(marker, { force: true }))) };
}

/** Before the router joins a cluster, whose first link may come at once. */
export async function startNic(needs: NicNeeds, listener: NicListener): Promise<RunningNic> {
  const { config, log, engine, peers, registry, store, hosting, soft, member } = needs;
  const rails = await openRails(engine.nic, config, log);
  const lockable = lockableBytes();
  if (lockable !== undefined) log.warn(`the memlock limit bounds all registered memory to ${lockable} bytes; raise it`);
  const dscpOf = (tenant: string): number => registry.tenant(tenant)?.settings.qos.dscp ?? 0;

  const marker = await markGrants(config, log);
  const exposures = new Exposures(config.stateDir);
  if (exposures.leftSome)
    log.warn(`the last run had peers outside: no QP on the NIC path connects for ${REST_MS / 1000} s`);
  const grants: Grants = new Grants({
    peers,
    address: (qpn) => (paths.find((path) => path.findQp(qpn)) ?? first).port.address,
    mayTalk: (tenant, other) => registry.mayTalk(tenant, other),
    hosts: (host, tenant, endpointId) => hosting.confirm(host, tenant, endpointId),
    settled: Promise.all([marker.settled, exposures.settled]).then(() => {}),
    timeoutMs: PEER_TIMEOUT_MS + config.leaseSeconds * 1000 + (exposures.leftSome ? REST_MS : 0),
  });
  const usable = rails.filter((rail) => rail.working).slice(0, MOST_DEVICES);
  const paths = usable.map((rail, device): NicPath => {
    const path = new NicPath(rail, grants, exposures, soft, engine, (tenant) => marksOf(config, dscpOf(tenant)), log);
    rail.on('changed', listener.portChanged).on('lost', () => listener.deviceLost(device));
    return path;
  });
  const first = paths[0] as NicPath;
  const stopWatching = store.watch((event) => {
    if (event.kind === 'lease') grants.setLease(event.held);
  });

  const outside = startGateway(needs, first, usable[0] as Rail, exposures);
  const meetings = new Meetings(rails, engine.nic, peers, config);
  const links = new RdmaLinks({ meetings, peers, member, dscpOf, log });
  registry.on('tenant-changed', () => links.tenantChanged());

  let stopped: Promise<void> | undefined;
  const stop = (): Promise<void> => {
    stopWatching();
    outside.close();
    stopped ??= Promise.all(paths.map((path) => path.close())).then(() =>
      grants.hasRemoteGrantees ? undefined : marker.clear(),
    );
    return stopped;
  };
  return {
    paths,
    links,
    gateway: outside.gateway,
    doctor: new NicDoctor({ meetings, peers, store, calls: engine.nic, marks: marksOf(config) }),
    stop,
    async close() {
      await stop();
      links.close();
      await Promise.all(rails.map((rail) => rail.close()));
    },
  };
}
