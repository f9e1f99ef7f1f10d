import type { Parts } from './parts.js';
import { PortEvent } from './protocol/constants.js';
import type { Clients } from './sessions/clients.js';
import type { Amounts, EndpointFaults, QpSummary, RefusalRecord, RouterControl } from './sessions/resources.js';
import type { Verbs } from './verbs/verbs.js';
import type { SysfsTrees } from './wiring/sysfs.js';

/** The operator's view of the clients, and fault injection. */
export class Control implements RouterControl {
  constructor(
    private readonly parts: Parts,
    private readonly clients: Clients,
    private readonly verbs: Verbs,
    private readonly sysfs: SysfsTrees,
  ) {}

  usage(tenant: string): Amounts {
    return this.parts.quotas.usage(tenant);
  }

  limits(tenant: string): Amounts {
    return { ...this.parts.quotas.limits(tenant) };
  }

  clientCount(endpointId?: string): number {
    return (endpointId === undefined ? this.clients.all() : this.clients.of(endpointId)).length;
  }

  qps(endpointId?: string): QpSummary[] {
    return [...this.verbs.qps.values()]
      .filter((qp) => !qp.client.closed && (endpointId === undefined || qp.client.endpointId === endpointId))
      .map((qp) => qp.summary());
  }

  refusals(endpointId: string): RefusalRecord[] {
    return this.parts.refusals.recent(endpointId);
  }

  refusalCounts(tenant: string): Record<string, number> {
    return this.parts.refusals.counts(tenant);
  }

  get draining(): boolean {
    return this.clients.draining;
  }

  setDraining(draining: boolean): void {
    this.clients.draining = draining;
  }

  async failQp(endpointId: string, qpNum: number): Promise<boolean> {
    const qp = this.verbs.findQp(endpointId, qpNum);
    qp?.fail();
    await this.engineCaughtUp();
    return qp !== undefined;
  }

  faults(endpointId: string): EndpointFaults {
    return this.parts.tenants.faultsOf(endpointId);
  }

  async setFaults(endpointId: string, faults: EndpointFaults): Promise<void> {
    const { registry, tenants } = this.parts;
    const wasDown = tenants.faultsOf(endpointId).portDown;
    const endpoint = registry.requireEndpoint(endpointId);
    tenants.setFaults(endpoint, faults);
    this.verbs.channels.review(endpoint.tenant);
    if (faults.portDown !== wasDown) this.announcePort(endpointId, faults.portDown);
    await this.engineCaughtUp();
  }

  /** Each engine thread answers in order, so a fault applies to whatever a program posts after this. */
  private async engineCaughtUp(): Promise<void> {
    await this.parts.engine.counters();
  }

  private announcePort(endpointId: string, down: boolean): void {
    const { tenants, engine } = this.parts;
    this.sysfs.setPortDown(endpointId, down);
    const event = down ? PortEvent.ERR : PortEvent.ACTIVE;
    for (const client of this.clients.of(endpointId)) {
      client.invalidateQueries();
      if (client.hasRings) tenants.report(engine.postEvent(client.rings, event, {}));
    }
  }
}
