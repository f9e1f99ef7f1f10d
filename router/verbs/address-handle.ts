import { ipOfGid } from '../../src/common/addresses.js';
import { type AddressVector, createAh, destroyAh } from '../protocol/commands/verbs.js';
import { Refusal } from '../protocol/refusal.js';
import type { Registry } from '../registry/registry.js';
import { Owned } from '../sessions/context.js';
import type { Amounts } from '../sessions/resources.js';
import type { Store } from '../store/store.js';
import { ProtectionDomain } from './memory.js';
import { findPath, type Path } from './paths.js';
import type { PolicyBound, Verbs } from './verbs.js';

const NOWHERE: Path = { address: { endpoint: 0n } };

/** The permission to send datagrams to an address. As on hardware they go to whoever has it now, if policy allows. */
export class AddressHandle extends Owned implements PolicyBound {
  readonly kind = 'AH';
  readonly ip: string;
  private lookUp: 'idle' | 'running' | 'wanted again' | 'never again' = 'idle';

  constructor(
    private readonly verbs: Verbs,
    readonly pd: ProtectionDomain,
    private readonly vector: AddressVector,
    private path: Path,
  ) {
    super(pd.context);
    this.ip = ipOfGid(vector.dgid);
  }

  get charge(): Partial<Amounts> {
    return { ahs: 1 };
  }

  override get dependencies(): Owned[] {
    return [this.pd];
  }

  override activate(): Promise<void> {
    this.verbs.addressBook.add(this);
    return this.setPath(this.path);
  }

  /** A cut takes effect at once; a new way may take a moment. */
  applyPolicy(): void {
    const { registry, tenants } = this.client.parts;
    const { target } = this.path;
    if (target && !this.client.closed && !registry.mayTalk(this.client.tenant, target.tenant)) {
      tenants.report(this.setPath(NOWHERE));
    }
    this.follow();
  }

  /** Its address may mean something else now. */
  follow(): void {
    if (this.lookUp === 'idle') this.client.parts.tenants.report(this.lookUpAgain());
    else if (this.lookUp === 'running') this.lookUp = 'wanted again';
  }

  override deactivate(): Promise<void> {
    this.release();
    return this.client.parts.engine.removeAddressHandle(this.client.rings, this.handle);
  }

  override release(): void {
    this.lookUp = 'never again';
    this.verbs.betweenTenants.delete(this);
    this.verbs.addressBook.delete(this);
  }

  private get isGone(): boolean {
    return this.lookUp === 'never again' || this.client.closed;
  }

  private async lookUpAgain(): Promise<void> {
    do {
      this.lookUp = 'running';
      await this.client.nextTurn();
      if (this.isGone) return;
      const path = await findPath(this.client, this.vector, this.verbs.links, 'cached').catch((error: unknown) => {
        if (error instanceof Refusal) return NOWHERE;
        throw error;
      });
      if (this.isGone) return;
      await this.setPath(path);
    } while ((this.lookUp as string) === 'wanted again');
    if (!this.isGone) this.lookUp = 'idle';
  }

  private setPath(path: Path): Promise<void> {
    this.path = path;
    const dependsOnPolicy = path === NOWHERE || (path.target && path.target.tenant !== this.client.tenant);
    this.verbs.betweenTenants[dependsOnPolicy ? 'add' : 'delete'](this);
    return this.client.parts.engine.setAddressHandle(this.client.rings, this.handle, this.pd.handle, path.address);
  }
}

/** Tells address handles when their address changes hands. */
export class AddressBook {
  private readonly byIp = new Map<string, Set<AddressHandle>>();

  constructor(registry: Registry, store: Store) {
    store.watch((event) => event.kind === 'address' && this.changed(event.ip));
    registry.on('endpoint-added', ({ addresses }) => {
      for (const ip of addresses) this.changed(ip);
    });
  }

  add(handle: AddressHandle): void {
    this.byIp.set(handle.ip, (this.byIp.get(handle.ip) ?? new Set()).add(handle));
  }

  delete(handle: AddressHandle): void {
    const handles = this.byIp.get(handle.ip);
    if (handles?.delete(handle) && handles.size === 0) this.byIp.delete(handle.ip);
  }

  private changed(ip: string): void {
    for (const handle of this.byIp.get(ip) ?? []) handle.follow();
  }
}

export function addAddressHandleCommands(verbs: Verbs): void {
  const { table } = verbs.parts;
  table.add(createAh, async (request, { client, context }) => {
    const pd = context.get(ProtectionDomain, request.pd);
    const path = await findPath(client, request.attr, verbs.links);
    return { ah: (await context.add(new AddressHandle(verbs, pd, request.attr, path))).handle };
  });
  table.add(destroyAh, ({ ah }, { context }) => context.destroy(AddressHandle, ah));
}
