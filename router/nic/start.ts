/** `--backend verbs`: opens the device, and follows its events and the cluster's. */
import { existsSync } from 'node:fs';
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../src/common/errors.js';
import type { NicEvent } from '../engine/nic.js';
import type { Parts } from '../parts.js';
import { PortEvent } from '../protocol/constants.js';
import type { Clients } from '../sessions/clients.js';
import type { SysfsTrees } from '../wiring/sysfs.js';
import { Grants } from './grants.js';
import { type HostDevice, lockableBytes, openHostDevice } from './host-device.js';
import { choosePort } from './host-port.js';
import { NicPath } from './nic-path.js';

const PEER_TIMEOUT_MS = 10_000;
/** Exists while QPs on other hosts may hold this router's grants, and so after a crash. */
const GRANTS_MARKER = 'nic-grants.v1';

const Event = {
  QP_FATAL: 1,
  QP_REQ_ERR: 2,
  QP_ACCESS_ERR: 3,
  COMM_EST: 4,
  DEVICE_FATAL: 8,
  LID_CHANGE: 11,
  SRQ_ERR: 14,
  GID_CHANGE: 18,
} as const;

class DeviceEvents {
  private lastLook: Promise<void> = Promise.resolve();

  constructor(
    private readonly parts: Parts,
    private readonly path: NicPath,
    private readonly device: HostDevice,
    private readonly clients: Clients,
    private readonly sysfs: SysfsTrees,
  ) {}

  handle({ type, subject }: NicEvent): void {
    const { engine, log } = this.parts;
    // The client may have closed meanwhile.
    const ignore = (): void => {};
    switch (type) {
      case Event.QP_FATAL:
      case Event.QP_REQ_ERR:
      case Event.QP_ACCESS_ERR:
        void this.path.connections.get(subject)?.fail(type);
        break;
      case Event.COMM_EST: {
        const client = this.path.connections.get(subject)?.owner.client;
        if (client?.hasRings) engine.postEvent(client.rings, type, { qpn: subject }).catch(ignore);
        break;
      }
      case Event.SRQ_ERR: {
        const srq = this.path.sharedQueues.get(subject);
        if (srq?.client.hasRings) engine.postEvent(srq.client.rings, type, { srq: srq.handle }).catch(ignore);
        break;
      }
      case PortEvent.ACTIVE:
      case PortEvent.ERR:
      case Event.GID_CHANGE:
      case Event.LID_CHANGE:
        if (subject === this.path.port.number) this.lastLook = this.lastLook.then(() => this.lookAtPort());
        break;
      case Event.DEVICE_FATAL:
        log.error({ device: this.path.port.device }, 'the RDMA device has failed; restart the router once it is back');
        this.setPortDown(true);
        // Their libraries report the lost connection as IBV_EVENT_DEVICE_FATAL.
        void this.clients.disconnect(this.clients.all().filter((client) => client.nic));
        break;
    }
  }

  private async lookAtPort(): Promise<void> {
    const { device, number } = this.path.port;
    try {
      const description = await this.path.calls.describe(this.device.handle);
      this.path.port = choosePort(device, description, { ...this.parts.config, device: `${device}:${number}` });
      this.setPortDown(false);
    } catch (error) {
      if (!this.path.portDown) this.parts.log.warn(messageOf(error));
      this.setPortDown(true);
    }
  }

  private setPortDown(down: boolean): void {
    if (this.path.portDown === down) return;
    this.path.portDown = down;
    const { engine, tenants } = this.parts;
    for (const client of this.clients.all().filter(({ nic, hasRings }) => nic && hasRings)) {
      client.invalidateQueries();
      if (tenants.faultsOf(client.endpointId).portDown) continue;
      tenants.report(engine.postEvent(client.rings, down ? PortEvent.ERR : PortEvent.ACTIVE, {}));
    }
    for (const { id, dataPath } of this.parts.registry.endpoints()) {
      if (dataPath === 'nic') this.sysfs.setPortDown(id, down || tenants.faultsOf(id).portDown);
    }
  }
}

/** Close it after the clients, and before the cluster. */
export async function startNicPath(
  parts: Parts,
  clients: Clients,
  sysfs: SysfsTrees,
): Promise<{ close(): Promise<void> }> {
  const { config, log, engine, peers, registry, store } = parts;
  const device = await openHostDevice(engine.nic, config);
  const { address, ...port } = device.port;
  log.info({ ...port, gid: address.gid, maxInlineData: device.limits.maxInlineData }, 'the NIC path is on');
  const lockable = lockableBytes();
  if (lockable !== undefined) log.warn(`the memlock limit bounds all registered memory to ${lockable} bytes; raise it`);

  const marker = join(config.stateDir, GRANTS_MARKER);
  const leaseMs = config.leaseSeconds * 1000;
  const crashed = existsSync(marker);
  if (crashed) log.warn(`the last run left grants behind: no QP connects for ${config.leaseSeconds} s`);
  if (config.store !== 'file') {
    await mkdir(config.stateDir, { recursive: true });
    await writeFile(marker, '');
  }
  let waitedOut = !crashed;
  const settled = sleep(crashed ? leaseMs : 0, undefined, { ref: false }).then(() => {
    waitedOut = true;
  });

  const grants = new Grants({
    peers,
    address: () => path.port.address,
    mayTalk: (tenant, other) => registry.mayTalk(tenant, other),
    settled,
    timeoutMs: PEER_TIMEOUT_MS + leaseMs,
  });
  const path: NicPath = new NicPath(engine.nic, device, grants);
  parts.nic = path;
  const stopWatching = store.watch((event) => {
    if (event.kind === 'lease') grants.setLease(event.held);
  });
  const events = new DeviceEvents(parts, path, device, clients, sysfs);
  const watcher = parts.addon.watch(device.eventFd, () => {
    for (const event of engine.nic.takeEvents(device.handle)) {
      if (event.type === Event.DEVICE_FATAL) watcher.want(false, false);
      events.handle(event);
    }
  });

  return {
    async close() {
      stopWatching();
      watcher.close();
      await path.close();
      if (waitedOut && !grants.hasRemoteGrantees) await rm(marker, { force: true });
    },
  };
}
