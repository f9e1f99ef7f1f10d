/** Protection domains, memory regions and memory windows. */
import { errnoOf } from '../../src/common/errors.js';
import type { Region } from '../engine/addon.js';
import type { Real } from '../engine/nic.js';
import type { RealRegion } from '../nic/nic-path.js';
import { allocMw, allocPd, deallocMw, deallocPd, deregMr, regMr, reregMr } from '../protocol/commands/verbs.js';
import { Access, OPTIONAL_ACCESS, Rereg } from '../protocol/constants.js';
import { Refusal } from '../protocol/refusal.js';
import { type Context, Owned } from '../sessions/context.js';
import type { Amounts } from '../sessions/resources.js';
import { type ArenaExtent, mappingsFor, takeBacking, trimExtents } from './arenas.js';
import { checkLimit, type DeviceLimits } from './limits.js';
import type { Verbs } from './verbs.js';

const KNOWN_ACCESS = Object.values(Access).reduce((all, flag) => all | flag, OPTIONAL_ACCESS);
const ADDRESS_SPACE = 2n ** 64n;

export class ProtectionDomain extends Owned {
  readonly kind = 'PD';
  real: Real<'pd'> | undefined;

  get charge(): Partial<Amounts> {
    return { pds: 1 };
  }

  override async activate(): Promise<void> {
    this.real = await this.client.nic?.allocatePd();
  }

  override release(): Promise<void> | undefined {
    return this.real && this.client.parts.engine.nic.release(this.real);
  }
}

export interface RegionSettings {
  pd: ProtectionDomain;
  address: bigint;
  length: bigint;
  iova: bigint;
  access: number;
  extents: ArenaExtent[];
}

function checkRegion({ address, length, iova, access }: RegionSettings, limits: DeviceLimits): void {
  if (access & ~KNOWN_ACCESS)
    throw new Refusal('EINVAL', 'bad_access', `unknown access flags 0x${access.toString(16)}`);
  if (access & Access.ON_DEMAND) {
    throw new Refusal('EOPNOTSUPP', 'unsupported', 'the device has no on-demand paging', { quiet: true });
  }
  if (access & (Access.REMOTE_WRITE | Access.REMOTE_ATOMIC) && !(access & Access.LOCAL_WRITE)) {
    throw new Refusal('EINVAL', 'bad_access', 'remote write and atomic access need IBV_ACCESS_LOCAL_WRITE; add it');
  }
  checkLimit('the length', length, limits.maxMrSize);
  if (address + length >= ADDRESS_SPACE || iova + length >= ADDRESS_SPACE) {
    throw new Refusal('EINVAL', 'bad_range', 'the region wraps around the address space');
  }
}

/** A region of `mapped` memory. The router hears of no others: see lease.ts. */
export class MemoryRegion extends Owned {
  readonly kind = 'MR';
  /** On the NIC path the engine knows the region too, by the device's lkey, and checks local entries against it. */
  private real: RealRegion | undefined;

  constructor(
    context: Context,
    public settings: RegionSettings,
    public key: number,
  ) {
    super(context);
  }

  get charge(): Partial<Amounts> {
    return { mrs: 1, registeredBytes: Number(this.settings.length), mappings: mappingsFor(this.settings.extents) };
  }

  override get dependencies(): Owned[] {
    return [this.settings.pd];
  }

  get rkey(): number {
    return this.real?.rkey ?? this.key;
  }

  override async activate(): Promise<void> {
    this.real = await this.client.nic?.register(this.settings);
    this.key = this.real?.lkey ?? this.key;
    try {
      await this.client.parts.engine.addRegion(this.client.rings, this.describe(this.settings));
    } catch (error) {
      throw errnoOf(error) === 'EEXIST' ? new Refusal('EINVAL', 'bad_field', 'another region has that key') : error;
    }
  }

  /** A refusal leaves the region as it was. */
  async replace(next: RegionSettings): Promise<void> {
    const { parts, tenant, rings } = this.client;
    const growth = Number(next.length - this.settings.length);
    const added = { registeredBytes: Math.max(growth, 0), mappings: mappingsFor(next.extents) };
    parts.quotas.take(tenant, added);
    let spare: RealRegion | undefined;
    try {
      spare = await this.client.nic?.register(next);
      const key = spare?.lkey ?? this.key;
      await parts.engine.replaceRegion(rings, this.key, { ...this.describe(next), key });
      [this.key, this.real, spare] = [key, spare, this.real];
    } catch (error) {
      parts.quotas.give(tenant, added);
      throw error;
    } finally {
      if (spare) await parts.engine.nic.release(spare.handle);
    }
    parts.quotas.give(tenant, { registeredBytes: Math.max(-growth, 0), mappings: mappingsFor(this.settings.extents) });
    this.settings.pd.users--;
    next.pd.users++;
    this.settings = next;
  }

  override deactivate(): Promise<void> {
    return this.client.parts.engine.removeRegion(this.client.rings, this.key);
  }

  override async release(): Promise<void> {
    if (this.real) await this.client.parts.engine.nic.release(this.real.handle);
  }

  private describe({ pd, address, length, iova, access, extents }: RegionSettings): Region {
    return {
      key: this.key,
      pd: pd.handle,
      length,
      iova: access & Access.ZERO_BASED ? 0n : iova,
      access: access & ~OPTIONAL_ACCESS,
      extents: trimExtents(extents, address, length),
    };
  }
}

/** Its key and its binding live in the library. The router only counts it. */
class MemoryWindow extends Owned {
  readonly kind = 'MW';

  constructor(readonly pd: ProtectionDomain) {
    super(pd.context);
  }

  get charge(): Partial<Amounts> {
    return { mws: 1 };
  }

  override get dependencies(): Owned[] {
    return [this.pd];
  }
}

export function addMemoryCommands(verbs: Verbs): void {
  const { table } = verbs.parts;

  table.add(allocPd, async (_, { context }) => ({ pd: (await context.add(new ProtectionDomain(context))).handle }));
  table.add(deallocPd, ({ pd }, { context }) => context.destroy(ProtectionDomain, pd));

  table.add(regMr, async ({ pd, backing, key: wantedKey, ...range }, { client, context }) => {
    const extents = takeBacking(client, backing, range.address, range.length);
    const settings = { ...range, extents, pd: context.get(ProtectionDomain, pd) };
    checkRegion(settings, verbs.limitsFor(client));
    const { handle, key, rkey } = await context.add(new MemoryRegion(context, settings, wantedKey));
    return { mr: handle, lkey: key, rkey };
  });

  table.add(reregMr, async ({ mr, flags, pd, access, backing, ...range }, { client, context }) => {
    const moved = flags & Rereg.TRANSLATION && {
      ...range,
      extents: takeBacking(client, backing, range.address, range.length),
    };
    const region = context.get(MemoryRegion, mr);
    const next = { ...region.settings, ...(moved || {}) };
    if (flags & Rereg.PD) next.pd = context.get(ProtectionDomain, pd);
    if (flags & Rereg.ACCESS) next.access = access;
    checkRegion(next, verbs.limitsFor(client));
    await region.replace(next);
    return { lkey: region.key, rkey: region.rkey };
  });

  table.add(deregMr, ({ mr }, { context }) => context.destroy(MemoryRegion, mr));

  table.add(allocMw, async ({ pd }, { client, context }) => {
    if (client.nic)
      throw new Refusal('EOPNOTSUPP', 'unsupported', 'the NIC path has no memory windows', { quiet: true });
    return { mw: (await context.add(new MemoryWindow(context.get(ProtectionDomain, pd)))).handle };
  });
  table.add(deallocMw, ({ mw }, { context }) => context.destroy(MemoryWindow, mw));
}
