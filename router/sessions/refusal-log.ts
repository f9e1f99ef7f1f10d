import type { Logger } from 'pino';
import type { Refusal } from '../protocol/refusal.js';
import type { RefusalRecord } from './resources.js';

const KEPT_PER_ENDPOINT = 20;
const BURST_LINES = 20;
const LINES_PER_SECOND = 2;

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
  private readonly tenants = new Map<string, TenantRefusals>();
  private readonly latest = new Map<string, RefusalRecord[]>();

  constructor(
    private readonly log: Pick<Logger, 'warn'>,
    private readonly now: () => number = () => performance.now(),
  ) {}

  record(source: RefusalSource, refusal: Refusal): void {
    const { errno, reason, message } = refusal;
    const now = this.now();
    const tenant = this.tenants.get(source.tenant) ?? {
      counts: {},
      lineTokens: BURST_LINES,
      refilledMs: now,
      suppressed: 0,
    };
    this.tenants.set(source.tenant, tenant);
    tenant.counts[reason] = (tenant.counts[reason] ?? 0) + 1;
    if (source.endpoint !== undefined) this.remember(source.endpoint, source.command, refusal);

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
    this.log.warn({ ...source, errno, reason, suppressed }, `refused: ${message}`);
  }

  recent(endpointId: string): RefusalRecord[] {
    return (this.latest.get(endpointId) ?? []).map((record) => ({ ...record }));
  }

  counts(tenant: string): Record<string, number> {
    return { ...this.tenants.get(tenant)?.counts };
  }

  forgetEndpoint(endpointId: string): void {
    this.latest.delete(endpointId);
  }

  forgetTenant(tenant: string): void {
    this.tenants.delete(tenant);
  }

  private remember(endpointId: string, command: string, { errno, reason, message }: Refusal): void {
    const records = this.latest.get(endpointId) ?? [];
    this.latest.set(endpointId, records);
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
