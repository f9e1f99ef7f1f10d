import type { Client } from '../clients/client.js';
import { Refusal } from '../clients/refusal.js';
import { addArenaCommands } from '../memory/arenas.js';
import type { Parts } from '../parts.js';
import { addAddressHandleCommands } from './address-handle.js';
import { addDeviceCommands } from './device.js';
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
  /** Set when this router is in a cluster. */
  links: Links | undefined;

  constructor(readonly parts: Parts) {
    this.multicast = new Multicast(this);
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
    parts.registry.on('policy-changed', () => this.applyPolicy());
    parts.registry.on('tenant-changed', ({ name }) => {
      this.applyPolicy();
      this.multicast.tenantChanged(name);
    });
  }

  limitsFor(client: Client): DeviceLimits {
    return client.nic?.limits ?? SOFT_DEVICE_LIMITS;
  }

  findQp(endpointId: string, qpNum: number): QueuePair | undefined {
    const qp = this.qps.get(qpNum);
    return qp?.client.endpointId === endpointId ? qp : undefined;
  }

  /** The engine has moved a QP to ERR by itself. */
  qpFailed(ringsId: number, qpNum: number, reason: string): void {
    const qp = this.qps.get(qpNum);
    if (qp?.client.rings.id !== ringsId) return;
    qp.haltDevice();
    if (qp.state === 'ERR') return;
    qp.state = 'ERR';
    const source = { tenant: qp.client.tenant, endpoint: qp.client.endpointId, command: 'workRequest' };
    this.parts.refusals.record(source, new Refusal('EIO', 'qp_error', `QP ${qpNum} went to ERR: ${reason}`));
  }

  private applyPolicy(): void {
    for (const object of this.betweenTenants) object.applyPolicy();
  }
}
