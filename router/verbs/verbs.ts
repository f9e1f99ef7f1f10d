import type { Parts } from '../parts.js';
import { Refusal } from '../protocol/refusal.js';
import type { Client } from '../sessions/client.js';
import { Channels } from '../soft/channels.js';
import { AddressBook, addAddressHandleCommands } from './address-handle.js';
import { addArenaCommands } from './arenas.js';
import { addDeviceCommands } from './device.js';
import { addLeaseCommand } from './lease.js';
import { type DeviceLimits, SOFT_DEVICE_LIMITS } from './limits.js';
import { addMemoryCommands } from './memory.js';
import { Multicast } from './multicast.js';
import type { Links } from './paths.js';
import { addQpCommands } from './qp-commands.js';
import type { QueuePair } from './queue-pair.js';
import { addQueueCommands } from './queues.js';
import { RandomIds } from './random-ids.js';

/** Something that reaches another tenant, and so depends on the two staying peers. */
export interface PolicyBound {
  applyPolicy(): void;
}

/** The verbs commands, and what their objects share across clients. */
export class Verbs {
  readonly qps = new Map<number, QueuePair>();
  /** 0 and 1 are the management QPs, and 0xffffff means multicast. */
  readonly qpNumbers = new RandomIds(2, 0xfffffe);
  readonly betweenTenants = new Set<PolicyBound>();
  readonly multicast: Multicast;
  readonly channels: Channels;
  readonly addressBook: AddressBook;
  /** Set when this router is in a cluster. */
  links: Links | undefined;

  constructor(readonly parts: Parts) {
    this.multicast = new Multicast(this);
    this.channels = new Channels(parts);
    this.addressBook = new AddressBook(parts.registry, parts.store);
    for (const add of [
      addDeviceCommands,
      addMemoryCommands,
      addQueueCommands,
      addQpCommands,
      addAddressHandleCommands,
    ]) {
      add(this);
    }
    addArenaCommands(parts.table);
    addLeaseCommand(parts.table, parts.quotas);
    parts.registry.on('policy-changed', () => this.applyPolicy());
    parts.registry.on('tenant-changed', ({ name }) => {
      this.applyPolicy();
      this.multicast.tenantChanged(name);
      this.channels.review(name);
      parts.quotas.recallLoans(name);
    });
    parts.registry.on('endpoint-changed', ({ tenant }) => this.channels.review(tenant));
  }

  limitsFor(client: Client): DeviceLimits {
    return client.nic?.limits ?? SOFT_DEVICE_LIMITS;
  }

  findQp(endpointId: string, qpNum: number): QueuePair | undefined {
    const qp = this.qps.get(qpNum);
    return qp?.client.endpointId === endpointId ? qp : undefined;
  }

  /** Two QPs exchange traffic through the switch. */
  qpsAreBusy(ringsId: number, qpNum: number, peerQpNum: number, addressHandle: number): void {
    const [from, to] = [this.qps.get(qpNum), this.qps.get(peerQpNum)];
    if (from?.client.rings.id === ringsId && to) this.channels.offer(from, to, addressHandle);
  }

  /** A QP has gone to ERR by itself. On the NIC path its library flushes it only once the real one has stopped. */
  qpFailed(ringsId: number, qpNum: number, reason: string): void {
    const qp = this.qps.get(qpNum);
    if (qp?.client.rings.id !== ringsId) return;
    void qp.real?.sever();
    const source = { tenant: qp.client.tenant, endpoint: qp.client.endpointId, command: 'workRequest' };
    this.parts.refusals.record(source, new Refusal('EIO', 'qp_error', `QP ${qpNum} went to ERR: ${reason}`));
  }

  private applyPolicy(): void {
    for (const object of this.betweenTenants) object.applyPolicy();
  }
}
