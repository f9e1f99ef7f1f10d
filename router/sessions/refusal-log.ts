import type { Logger } from 'pino';
import { errnoOf } from '../../src/common/errors.js';
import { Refusal } from '../protocol/refusal.js';

const KEPT_PER_ENDPOINT = 20;
const BURST_LINES = 20;
const LINES_PER_SECOND = 2;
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
  lineTokens: number;
  refilledMs: number;
  suppressed: number;
}

export interface RefusalSource {
  tenant: string;
  /** Missing while the attachment is pending. */
  endpoint?: string;
  command: string;
}

/** Counts every refusal, keeps each endpoint's latest, and logs them at a bounded rate per tenant. */
export class RefusalLog {
  readonly #tenants = new Map<string, TenantRefusals>();
  readonly #latest = new Map<string, RefusalRecord[]>();
  readonly #log: Pick<Logger, 'warn' | 'error'>;
  readonly #now: () => number;

  constructor(log: Pick<Logger, 'warn' | 'error'>, now: () => number = () => performance.now()) {
    this.#log = log;
    this.#now = now;
  }

  record(source: RefusalSource, refusal: Refusal): void {
    const { errno, reason, message } = refusal;
    const now = this.#now();
    const tenant = this.#tenants.get(source.tenant) ?? {
      counts: {},
      lineTokens: BURST_LINES,
      refilledMs: now,
      suppressed: 0,
    };
    this.#tenants.set(source.tenant, tenant);
    tenant.counts[reason] = (tenant.counts[reason] ?? 0) + 1;
    if (source.endpoint !== undefined) this.#remember(source.endpoint, source.command, refusal);

    const earned = ((now - tenant.refilledMs) / 1000) * LINES_PER_SECOND;
    tenant.lineTokens = Math.min(BURST_LINES, tenant.lineTokens + earned);
    tenant.refilledMs = now;
    if (tenant.lineTokens < 1) {
      tenant.suppressed++;
      return;
    }
    tenant.lineTokens--;
    const suppressed = tenant.suppressed || undefined;
    tenant.suppressed = 0;
    this.#log.warn({ ...source, errno, reason, suppressed }, `refused: ${message}`);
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
