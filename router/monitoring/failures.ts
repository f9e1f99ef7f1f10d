/** What has gone wrong for each endpoint, kept for a while after its job has ended. */
import { Groups } from '../../src/common/groups.js';
import type { EndpointFailures, FailuresView, TrafficTotals } from '../../src/common/report-schemas.js';
import { mapInSlices } from '../../src/common/slices.js';
import { workloadOf } from '../../src/common/workload.js';
import type { Endpoint } from '../registry/registry.js';
import type { ObservedParts } from './parts.js';
import type { TrafficMeter } from './traffic.js';

export const KEPT_MS = 24 * 3600 * 1000;
export const KEPT_PER_TENANT = 256;
const KEPT_PER_ROUTER = 4096;

export interface Selection {
  tenant?: string | undefined;
  /** An id, a name, an address, or the name of a pod or container. */
  endpoint?: string | undefined;
}

function matches({ id, name, addresses, workload, tenant }: EndpointFailures, wanted: Selection): boolean {
  const names = [id, name, workload, workload?.split('/')[1], ...addresses];
  return tenant === (wanted.tenant ?? tenant) && (wanted.endpoint === undefined || names.includes(wanted.endpoint));
}

/** Every program that ends with receives posted has those flushed. */
function isOfInterest({ errors, failedQps, refusals }: EndpointFailures): boolean {
  return failedQps.length + refusals.length > 0 || Object.keys(errors).some((status) => status !== 'wr_flush_err');
}

export class Failures {
  /** The oldest first, with the time until which each is kept. */
  readonly #ended = new Map<EndpointFailures, number>();
  readonly #byTenant = new Groups<string, EndpointFailures>();
  readonly #sources: Pick<ObservedParts, 'registry' | 'control'>;
  readonly #meter: Pick<TrafficMeter, 'read' | 'totalsOf'>;

  constructor(sources: Pick<ObservedParts, 'registry' | 'control'>, meter: Pick<TrafficMeter, 'read' | 'totalsOf'>) {
    this.#sources = sources;
    this.#meter = meter;
    sources.registry.on('tenant-erased', (tenant) => {
      for (const record of this.#byTenant.of(tenant)) this.#forget(record);
    });
  }

  keep(endpoint: Endpoint, totals: TrafficTotals): void {
    const { tenant } = endpoint;
    const record = { ...this.#describe(endpoint, totals), endedAt: new Date().toISOString() };
    if (!isOfInterest(record) || !this.#sources.registry.tenant(tenant)) return;
    this.#ended.set(record, Date.now() + KEPT_MS);
    this.#byTenant.add(tenant, record);
    if (this.#byTenant.sizeOf(tenant) > KEPT_PER_TENANT) this.#forget(this.#byTenant.of(tenant)[0] as EndpointFailures);
    this.#expire();
  }

  /** Those that are there, and then those that have ended, the latest first. */
  async view(wanted: Selection): Promise<FailuresView> {
    await this.#meter.read();
    this.#expire();
    const present = await mapInSlices(this.#sources.registry.endpoints(wanted.tenant), (endpoint) =>
      this.#describe(endpoint, this.#meter.totalsOf(endpoint.id)),
    );
    const all = [...present.filter(isOfInterest), ...[...this.#ended.keys()].reverse()];
    return { endpoints: all.filter((record) => matches(record, wanted)) };
  }

  #describe(endpoint: Endpoint, { errors }: TrafficTotals): EndpointFailures {
    const { control } = this.#sources;
    const { id, name, tenant, addresses } = endpoint;
    const troubles = { errors, failedQps: control.failedQps(id), refusals: control.refusals(id) };
    return { id, name, tenant, addresses, workload: workloadOf(endpoint), ...troubles };
  }

  #expire(): void {
    for (const [record, until] of this.#ended) {
      if (until > Date.now() && this.#ended.size <= KEPT_PER_ROUTER) return;
      this.#forget(record);
    }
  }

  #forget(record: EndpointFailures): void {
    this.#ended.delete(record);
    this.#byTenant.delete(record.tenant, record);
  }
}
