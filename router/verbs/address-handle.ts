import { createAh, destroyAh } from '../clients/commands/verbs.js';
import { Owned } from '../clients/context.js';
import type { Amounts } from '../introspection.js';
import { ProtectionDomain } from './memory.js';
import { findPath, type Path } from './paths.js';
import type { PolicyBound, Verbs } from './verbs.js';

/** The permission to send datagrams to one endpoint or multicast group. */
export class AddressHandle extends Owned implements PolicyBound {
  readonly kind = 'AH';
  private allowed = true;

  constructor(
    private readonly verbs: Verbs,
    readonly pd: ProtectionDomain,
    private readonly path: Path,
  ) {
    super(pd.context);
  }

  get charge(): Partial<Amounts> {
    return { ahs: 1 };
  }

  override get dependencies(): Owned[] {
    return [this.pd];
  }

  override activate(): Promise<void> {
    if (this.path.target && this.path.target.tenant !== this.client.tenant) this.verbs.betweenTenants.add(this);
    return this.setRoute();
  }

  /** Datagrams are dropped while the tenants are not peers, and flow again if they become so. */
  applyPolicy(): void {
    const { registry, tenants } = this.client.parts;
    const allowed = !this.path.target || registry.mayTalk(this.client.tenant, this.path.target.tenant);
    if (allowed === this.allowed || this.client.closed) return;
    this.allowed = allowed;
    tenants.report(this.setRoute());
  }

  override deactivate(): Promise<void> {
    this.release();
    return this.client.parts.engine.removeAddressHandle(this.client.rings, this.handle);
  }

  override release(): void {
    this.verbs.betweenTenants.delete(this);
  }

  private setRoute(): Promise<void> {
    const route = this.allowed ? this.path.route : { endpoint: 0n };
    return this.client.parts.engine.setAddressHandle(this.client.rings, this.handle, this.pd.handle, route);
  }
}

export function addAddressHandleCommands(verbs: Verbs): void {
  const { table } = verbs.parts;
  table.add(createAh, async (request, { client, context }) => {
    const pd = context.get(ProtectionDomain, request.pd);
    const path = await findPath(client, request.attr, verbs.links);
    return { ah: (await context.add(new AddressHandle(verbs, pd, path))).handle };
  });
  table.add(destroyAh, ({ ah }, { context }) => context.destroy(context.get(AddressHandle, ah)));
}
