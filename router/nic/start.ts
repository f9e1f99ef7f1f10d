/** `--backend verbs`: opens the device, and follows its events and the cluster's. */
import { existsSync } from 'node:fs';
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { RouterConfig } from '../../src/common/config.js';
import { messageOf } from '../../src/common/errors.js';
import type { Peers } from '../cluster/peers.js';
import type { Addon, Engine } from '../engine/addon.js';
import type { NicEvent } from '../engine/nic.js';
import { PortEvent } from '../protocol/constants.js';
import type { Registry } from '../registry/registry.js';
import type { SoftPath } from '../soft/soft-path.js';
import type { Store } from '../store/store.js';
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

export interface NicNeeds {
  config: RouterConfig;
  log: Logger;
  addon: Pick<Addon, 'watch'>;
  engine: Engine;
  peers: Peers;
  registry: Pick<Registry, 'mayTalk' | 'tenant'>;
  store: Pick<Store, 'watch'>;
  soft: SoftPath;
}

export interface NicListener {
  /** `portDown` has changed. */
  portChanged(): void;
  /** Disconnect its clients: their libraries report that as IBV_EVENT_DEVICE_FATAL. */
  deviceLost(): void;
}

export interface RunningNic {
  readonly path: NicPath;
  close(): Promise<void>;
}

class DeviceEvents {
  #lastLook: Promise<void> = Promise.resolve();
  readonly #path: NicPath;
  readonly #device: HostDevice;
  readonly #config: RouterConfig;
  readonly #listener: NicListener;

  constructor(path: NicPath, device: HostDevice, config: RouterConfig, listener: NicListener) {
    this.#path = path;
    this.#device = device;
    this.#config = config;
    this.#listener = listener;
  }

  handle({ type, subject }: NicEvent): void {
    const { engine, log } = this.#path;
    // The client may have closed meanwhile.
    const ignore = (): void => {};
    switch (type) {
      case Event.QP_FATAL:
      case Event.QP_REQ_ERR:
      case Event.QP_ACCESS_ERR:
        void this.#path.connections.get(subject)?.fail(type);
        break;
      case Event.COMM_EST: {
        const client = this.#path.connections.get(subject)?.owner.client;
        if (client?.hasRings) engine.postEvent(client.rings, type, { qpn: subject }).catch(ignore);
        break;
      }
      case Event.SRQ_ERR: {
        const srq = this.#path.sharedQueues.get(subject);
        if (srq?.client.hasRings) engine.postEvent(srq.client.rings, type, { srq: srq.handle }).catch(ignore);
        break;
      }
      case PortEvent.ACTIVE:
      case PortEvent.ERR:
      case Event.GID_CHANGE:
      case Event.LID_CHANGE:
        if (subject === this.#path.port.number) this.#lastLook = this.#lastLook.then(() => this.#lookAtPort());
        break;
      case Event.DEVICE_FATAL:
        log.error({ device: this.#path.port.device }, 'the RDMA device has failed; restart the router once it is back');
        this.#setPortDown(true);
        this.#listener.deviceLost();
        break;
    }
  }

  async #lookAtPort(): Promise<void> {
    const { device, number } = this.#path.port;
    try {
      const description = await this.#path.calls.describe(this.#device.handle);
      this.#path.port = choosePort(device, description, { ...this.#config, device: `${device}:${number}` });
      this.#setPortDown(false);
    } catch (error) {
      if (!this.#path.portDown) this.#path.log.warn(messageOf(error));
      this.#setPortDown(true);
    }
  }

  #setPortDown(down: boolean): void {
    if (this.#path.portDown === down) return;
    this.#path.portDown = down;
    this.#listener.portChanged();
  }
}

/** Close it after the clients, and before the cluster. */
export async function startNicPath(needs: NicNeeds, listener: NicListener): Promise<RunningNic> {
  const { addon, config, log, engine, peers, registry, store, soft } = needs;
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
  const dscpOf = (tenant: string): number => registry.tenant(tenant)?.settings.qos.dscp ?? 0;
  const path: NicPath = new NicPath(device, grants, soft, engine, dscpOf, log);
  const stopWatching = store.watch((event) => {
    if (event.kind === 'lease') grants.setLease(event.held);
  });
  const events = new DeviceEvents(path, device, config, listener);
  const watcher = addon.watch(device.eventFd, () => {
    for (const event of engine.nic.takeEvents(device.handle)) {
      if (event.type === Event.DEVICE_FATAL) watcher.want(false, false);
      events.handle(event);
    }
  });

  return {
    path,
    async close() {
      stopWatching();
      watcher.close();
      await path.close();
      if (waitedOut && !grants.hasRemoteGrantees) await rm(marker, { force: true });
    },
  };
}
