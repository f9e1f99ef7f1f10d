/** The numbers and peers of a process's QPs, while it is on its way back after a restart. */
import { type Engine, endpointKey } from '../engine/addon.js';
import type { Target } from '../registry/registry.js';
import type { Client } from '../sessions/client.js';
import type { ClientRecord } from '../sessions/ledger.js';

/** A connection stays with the endpoint that it was made to, whoever has the address now. */
export interface KeptPeer extends Pick<Target, 'tenant' | 'ip' | 'endpointId' | 'host' | 'sourceIp'> {
  isLocal: boolean;
  qpNum: number;
}

export interface KeptQp {
  qpNum: number;
  slot: number;
  peer?: KeptPeer | undefined;
}

export interface Keeping {
  numbers: { claim(qpNum: number): boolean; release(qpNum: number): void };
  engine: Pick<Engine, 'awaitQps'>;
  tenants: { numberOf(tenant: string): number; report(change: Promise<unknown>): void };
}

const unclaimed = new WeakMap<Client, { qps: Map<number, KeptQp>; hasSlots: boolean }>();

export function keptPeerOf(
  client: Client,
  { tenant, ip, endpointId, host, sourceIp }: Target,
  qpNum: number,
): KeptPeer {
  return { tenant, ip, endpointId, host, sourceIp, isLocal: host === client.endpoint.host, qpNum };
}

export function keptQpKey(handle: number): string {
  return `qp/${handle}`;
}

/** Nobody else gets their numbers, and their peers are told to wait. */
export function keepQps({ numbers, engine, tenants }: Keeping, client: Client, record: ClientRecord): void {
  const kept = { qps: record.numbered<KeptQp>('qp'), hasSlots: false };
  const qpNums = Array.from(kept.qps.values(), ({ qpNum }) => qpNum);
  const tenant = tenants.numberOf(client.tenant);
  const setAwaited = (isAwaited: boolean): void =>
    tenants.report(engine.awaitQps(tenant, endpointKey(client.endpointId), qpNums, isAwaited));
  if (qpNums.length === 0) return;
  for (const qpNum of qpNums) numbers.claim(qpNum);
  setAwaited(true);
  unclaimed.set(client, kept);
  client.afterReturn(() => {
    unclaimed.delete(client);
    setAwaited(false);
    for (const [handle, { qpNum, slot }] of kept.qps) {
      numbers.release(qpNum);
      record.delete(keptQpKey(handle));
      if (kept.hasSlots) client.board.freeQpSlot(slot);
    }
  });
}

/** What the QP with this handle had, if it is being declared again. Its number and slot are then the caller's. */
export function claimKeptQp(client: Client, handle: number): KeptQp | undefined {
  const kept = unclaimed.get(client);
  if (!kept) return undefined;
  if (!kept.hasSlots) client.board.reserveQpSlots(new Set(Array.from(kept.qps.values(), ({ slot }) => slot)));
  kept.hasSlots = true;
  const qp = kept.qps.get(handle);
  kept.qps.delete(handle);
  return qp;
}
