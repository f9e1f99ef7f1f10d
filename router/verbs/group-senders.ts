import { type Engine, endpointKey } from '../engine/addon.js';
import type { EngineTenants } from '../engine/tenants.js';
import { partyOf } from '../registry/policy.js';
import { type Endpoint, type Registry, sourceAddressFor } from '../registry/registry.js';
import type { Store } from '../store/store.js';

/** A group's datagram has no one destination to check, so the switch is told whose each member may hear. */
export class GroupSenders {
  /** The endpoints that have ever joined a group. */
  readonly #members = new Set<Endpoint>();
  readonly #registry: Registry;
  readonly #store: Pick<Store, 'addresses'>;
  readonly #engine: Pick<Engine, 'setGroupSenders'>;
  readonly #tenants: Pick<EngineTenants, 'numberOf' | 'report'>;

  constructor(
    registry: Registry,
    store: Pick<Store, 'addresses' | 'watch'>,
    engine: Pick<Engine, 'setGroupSenders'>,
    tenants: Pick<EngineTenants, 'numberOf' | 'report'>,
  ) {
    this.#registry = registry;
    this.#store = store;
    this.#engine = engine;
    this.#tenants = tenants;
    store.watch((event) => event.kind === 'address' && this.#addressChanged(event.tenant));
    registry.on('endpoint-removed', (endpoint) => this.#members.delete(endpoint));
    registry.on('policy-changed', () => this.#update(this.#members));
  }

  /** Call before the switch learns of the membership. */
  add(member: Endpoint): void {
    if (!this.#registry.policy.followsPods || this.#members.has(member)) return;
    this.#members.add(member);
    this.#update([member]);
  }

  /** The review is paced, which matters when a job's addresses come in a burst. */
  #addressChanged(tenant: string): void {
    if ([...this.#members].some((member) => member.tenant === tenant)) this.#registry.policy.changed();
  }

  #update(members: Iterable<Endpoint>): void {
    for (const member of members) {
      const heard = new Set([member.id]);
      for (const sender of this.#store.addresses()) {
        if (sender.tenant !== member.tenant) continue;
        const receiver = partyOf(member, sourceAddressFor(member, sender.ip));
        if (!this.#registry.policy.objection(sender, receiver)) heard.add(sender.endpointId);
      }
      const tenant = this.#tenants.numberOf(member.tenant);
      this.#tenants.report(this.#engine.setGroupSenders(tenant, endpointKey(member.id), [...heard].map(endpointKey)));
    }
  }
}
