/** Protection domains, memory regions and memory windows. */
import { allocMw, allocPd, deallocMw, deallocPd, deregMr, regMr, reregMr } from '../protocol/commands/verbs.js';
import { Access, OPTIONAL_ACCESS, Rereg } from '../protocol/constants.js';
import { Refusal } from '../protocol/refusal.js';
import { Owned } from '../sessions/context.js';
import type { Amounts } from '../sessions/resources.js';
import type { CommandTable } from '../sessions/table.js';
import { chargeFor, takeBacking } from './arenas.js';
import { type PlacedRegion, type PlanesOf, planeAt, type RegionSettings } from './data-plane.js';
import { checkLimit, type DeviceLimits } from './limits.js';
import { VerbsObject } from './object.js';

const KNOWN_ACCESS = Object.values(Access).reduce((all, flag) => all | flag, OPTIONAL_ACCESS);
const ADDRESS_SPACE = 2n ** 64n;

export class ProtectionDomain extends VerbsObject {
  readonly kind = 'PD';

  get charge(): Partial<Amounts> {
    return { pds: 1 };
  }

  override async activate(): Promise<void> {
    this.placed = await this.plane.addDomain(this);
  }
}

interface Settings extends RegionSettings {
  pd: ProtectionDomain;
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
class MemoryRegion extends VerbsObject<PlacedRegion> {
  readonly kind = 'MR';
  readonly #wantedKey: number;

  constructor(
    public settings: Settings,
    wantedKey: number,
  ) {
    super(settings.pd.client, settings.pd.plane);
    this.#wantedKey = wantedKey;
  }

  get charge(): Partial<Amounts> {
    return { mrs: 1, registeredBytes: Number(this.settings.length), ...chargeFor(this.settings.extents) };
  }

  override get dependencies(): Owned[] {
    return [this.settings.pd];
  }

  get keys(): { lkey: number; rkey: number } {
    return { lkey: this.active.lkey, rkey: this.active.rkey };
  }

  override async activate(): Promise<void> {
    this.placed = await this.plane.addRegion(this.settings, this.#wantedKey);
  }

  /** A refusal leaves the region as it was. */
  async replace(next: Settings): Promise<void> {
    const { account } = this.client;
    const growth = Number(next.length - this.settings.length);
    const added = { registeredBytes: Math.max(growth, 0), ...chargeFor(next.extents) };
    account.take(added);
    try {
      await this.active.replace(next);
    } catch (error) {
      account.give(added);
      throw error;
    }
    account.give({ registeredBytes: Math.max(-growth, 0), ...chargeFor(this.settings.extents) });
    this.settings.pd.users--;
    next.pd.users++;
    this.settings = next;
  }
}

/** Its key and its binding live in the library. The router only counts it. */
class MemoryWindow extends Owned {
  readonly kind = 'MW';

  constructor(readonly pd: ProtectionDomain) {
    super(pd.client);
  }

  get charge(): Partial<Amounts> {
    return { mws: 1 };
  }

  override get dependencies(): Owned[] {
    return [this.pd];
  }
}

export function addMemoryCommands(table: CommandTable, planesOf: PlanesOf): void {
  table.add(allocPd, async (_, { client, context }) => ({
    pd: (await context.add(new ProtectionDomain(client, planeAt(planesOf(client.endpoint), context.device)))).handle,
  }));
  table.add(deallocPd, ({ pd }, { context }) => context.destroy(ProtectionDomain, pd));

  table.add(regMr, async ({ pd, backing, key: wantedKey, ...range }, { client, context }) => {
    const extents = takeBacking(client, backing, range.address, range.length);
    const settings = { ...range, extents, pd: context.get(ProtectionDomain, pd) };
    checkRegion(settings, settings.pd.plane.limits);
    const { handle, keys } = await context.add(new MemoryRegion(settings, wantedKey));
    return { mr: handle, ...keys };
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
    checkRegion(next, region.plane.limits);
    await region.replace(next);
    return region.keys;
  });

  table.add(deregMr, ({ mr }, { context }) => context.destroy(MemoryRegion, mr));

  table.add(allocMw, async ({ pd }, { client, context }) => {
    if (!planeAt(planesOf(client.endpoint), context.device).hasMemoryWindows)
      throw new Refusal('EOPNOTSUPP', 'unsupported', 'the NIC path has no memory windows', { quiet: true });
    return { mw: (await context.add(new MemoryWindow(context.get(ProtectionDomain, pd)))).handle };
  });
  table.add(deallocMw, ({ mw }, { context }) => context.destroy(MemoryWindow, mw));
}
