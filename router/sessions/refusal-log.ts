import type { Logger } from 'pino';
import { errnoOf } from '../../src/common/errors.js';
import { LineBudget } from '../../src/common/line-budget.js';
import type { FailedQps } from '../../src/common/report-schemas.js';
import { Refusal } from '../protocol/refusal.js';

const KEPT_PER_ENDPOINT = 20;
/** Beyond these, the oldest cause goes, and a cause's further QPs are only counted. */
const CAUSES_PER_ENDPOINT = 64;
const QPS_PER_CAUSE = 64;
const EXHAUSTION = ['ENOMEM', 'EMFILE', 'ENFILE', 'ENOSPC', 'ENOBUFS'];

export interface RefusalRecord {
  /** ISO 8601. */
  time: string;
  command: string;
  errno: string;
  /** A short fixed word, such as `quota_exceeded`. */
  reason: string;
  message: string;
  /** How many times in a row it happened. */
  count: number;
}

interface TenantRefusals {
  counts: Record<string, number>;
  lines: LineBudget;
}

export interface RefusalSource {
  tenant: string;
  /** Missing while the attachment is pending. */
  endpoint?: string;
  command: string;
}

/** Counts every refusal, keeps each endpoint's latest and its failed QPs, and logs them at a bounded rate per tenant. */
export class RefusalLog {
  /** The pod or container of an endpoint, for the log. */
  workloadOf: (endpointId: string) => string | undefined = () => undefined;
  readonly #tenants = new Map<string, TenantRefusals>();
  readonly #latest = new Map<string, RefusalRecord[]>();
  readonly #failedQps = new Map<string, FailedQps[]>();
  readonly #log: Pick<Logger, 'warn' | 'error'>;
  readonly #now: () => number;

  constructor(log: Pick<Logger, 'warn' | 'error'>, now: () => number = () => performance.now()) {
    this.#log = log;
    this.#now = now;
  }

  record(source: RefusalSource, refusal: Refusal): void {
    const { errno, reason, message } = refusal;
    const tenant = this.#tenants.get(source.tenant) ?? { counts: {}, lines: new LineBudget() };
    this.#tenants.set(source.tenant, tenant);
    tenant.counts[reason] = (tenant.counts[reason] ?? 0) + 1;
    if (source.endpoint !== undefined) this.#remember(source.endpoint, source.command, refusal);
    const line = tenant.lines.take(this.#now());
    const workload = line && source.endpoint && this.workloadOf(source.endpoint);
    if (line) this.#log.warn({ ...source, workload, errno, reason, ...line }, `refused: ${message}`);
  }

  /** QPs with one cause and peer share a record, so a thousand that fail together displace nothing. */
  noteFailedQp(endpointId: string, qpNum: number, peer: string | undefined, cause: string): void {
    const records = this.#failedQps.get(endpointId) ?? [];
    this.#failedQps.set(endpointId, records);
    let record = records.find((other) => other.cause === cause && other.peer === peer);
    if (!record) {
      record = { time: new Date().toISOString(), cause, peer, count: 0, qpNums: [] };
      records.unshift(record);
      records.splice(CAUSES_PER_ENDPOINT);
    }
    if (record.count++ < QPS_PER_CAUSE) record.qpNums.push(qpNum);
  }

  /** The newest cause first. */
  failedQps(endpointId: string): FailedQps[] {
    return [...(this.#failedQps.get(endpointId) ?? [])];
  }

  /** Records whatever a command threw, and returns what its client may be told. */
  recordError(source: RefusalSource, error: unknown): Refusal {
    const refusal = error instanceof Refusal ? error : this.#disguise(source, error);
    this.record(source, refusal);
    return refusal;
  }

  recent(endpointId: string): RefusalRecord[] {
    return (this.#latest.get(endpointId) ?? []).map((record) => ({ ...record }));
  }

  counts(tenant: string): Record<string, number> {
    return { ...this.#tenants.get(tenant)?.counts };
  }

  forgetEndpoint(endpointId: string): void {
    this.#latest.delete(endpointId);
    this.#failedQps.delete(endpointId);
  }

  forgetTenant(tenant: string): void {
    this.#tenants.delete(tenant);
  }

  /** The text of an unexpected error may name host paths or addresses, so only the log gets it. */
  #disguise({ tenant, command }: RefusalSource, error: unknown): Refusal {
    const code = errnoOf(error) ?? '';
    if (EXHAUSTION.includes(code)) {
      const message = `the router is out of memory or descriptors (${code}); release some objects, or tell the operator`;
      return new Refusal('ENOMEM', 'router_full', message);
    }
    this.#log.error({ err: error, tenant, command }, 'a command failed unexpectedly');
    return new Refusal('EIO', 'internal_error', "the router could not do this; the cause is in the router's log");
  }

  #remember(endpointId: string, command: string, { errno, reason, message }: Refusal): void {
    const records = this.#latest.get(endpointId) ?? [];
    this.#latest.set(endpointId, records);
    const time = new Date().toISOString();
    const last = records[0];
    if (last?.command === command && last.message === message) {
      last.count++;
      last.time = time;
      return;
    }
    records.unshift({ time, command, errno, reason, message, count: 1 });
    records.splice(KEPT_PER_ENDPOINT);
  }
}
