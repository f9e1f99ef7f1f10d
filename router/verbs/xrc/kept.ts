/** The numbers and connections of XRC objects, while their processes are on their way back after a restart. */
import { endpointKey } from '../../engine/addon.js';
import type { Client } from '../../sessions/client.js';
import type { ClientRecord } from '../../sessions/ledger.js';
import type { Keeping, KeptPeer } from '../kept-qps.js';

/** Each holder's record has all of it. */
export interface KeptTarget {
  qpNum: number;
  epoch: number;
  /** `qp_attributes`, in base64. */
  attr: string;
  peer: KeptPeer | undefined;
}

/** A record has `xrcSrq/HANDLE` (its number), `xrcTarget/HANDLE` and `xrcLeg/NUMBER` (true). */
export type KeptKind = 'xrcSrq' | 'xrcTarget' | 'xrcLeg';

interface Absent {
  processes: number;
  readonly unclaimed: Set<number>;
  readonly legs: number[];
}

/** A leg needs two processes, so numbers stay reserved, and peers wait, until all of an endpoint's have returned. */
export class KeptXrc {
  readonly #byEndpoint = new Map<string, Absent>();
  readonly #keeping: Keeping;

  constructor(keeping: Keeping) {
    this.#keeping = keeping;
  }

  keep(client: Client, record: ClientRecord): void {
    const legs = [...record.numbered('xrcLeg').keys()];
    const targets = Array.from(record.numbered<KeptTarget>('xrcTarget').values(), ({ qpNum }) => qpNum);
    const all = [...legs, ...targets, ...record.numbered<number>('xrcSrq').values()];
    if (all.length === 0) return;
    const { numbers, engine, tenants } = this.#keeping;
    const [tenant, endpoint] = [tenants.numberOf(client.tenant), endpointKey(client.endpointId)];
    const absent = this.#byEndpoint.get(client.endpointId) ?? { processes: 0, unclaimed: new Set(), legs: [] };
    this.#byEndpoint.set(client.endpointId, absent);
    absent.processes++;
    for (const number of all) if (numbers.claim(number)) absent.unclaimed.add(number);
    for (const leg of legs) absent.legs.push(leg);
    tenants.report(engine.awaitQps(tenant, endpoint, legs, true));
    client.afterReturn(() => {
      if (--absent.processes > 0) return;
      this.#byEndpoint.delete(client.endpointId);
      tenants.report(engine.awaitQps(tenant, endpoint, absent.legs, false));
      for (const number of absent.unclaimed) numbers.release(number);
    });
  }

  /** Takes a number that was kept for this endpoint, or that is free. */
  claim(client: Client, number: number): boolean {
    return this.#byEndpoint.get(client.endpointId)?.unclaimed.delete(number) || this.#keeping.numbers.claim(number);
  }
}

export function keptOf<Value>(client: Client, kind: KeptKind, id: number): Value | undefined {
  return client.isReturning ? client.record?.get<Value>(`${kind}/${id}`) : undefined;
}

/** Without `describe` it deletes the entry. */
export function save(client: Client, kind: KeptKind, id: number, describe: () => unknown = () => undefined): void {
  client.record?.set(`${kind}/${id}`, describe);
}
