import { errnoOf } from '../../src/common/errors.js';
import type { ClientRef, Engine, Region } from '../engine/addon.js';
import { Access, OPTIONAL_ACCESS } from '../protocol/constants.js';
import { Refusal } from '../protocol/refusal.js';
import { trimExtents } from '../verbs/arenas.js';
import type { PlacedRegion, RegionSettings } from '../verbs/data-plane.js';

function describe(
  { pd, address, length, iova, access, extents }: RegionSettings,
  key: number,
  deviceKey?: number,
): Region {
  return {
    key,
    pd: pd.handle,
    length,
    iova: access & Access.ZERO_BASED ? 0n : iova,
    access: access & ~OPTIONAL_ACCESS,
    extents: deviceKey === undefined ? trimExtents(extents, address, length) : [],
    deviceKey,
  };
}

/** A `mapped` region that the engine reads and writes, or with a `deviceKey` only checks requests against. */
export class SoftRegion implements PlacedRegion {
  readonly #engine: Engine;
  readonly #rings: ClientRef;

  constructor(
    engine: Engine,
    rings: ClientRef,
    readonly lkey: number,
  ) {
    this.#engine = engine;
    this.#rings = rings;
  }

  static async add(engine: Engine, settings: RegionSettings, key: number, deviceKey?: number): Promise<SoftRegion> {
    const { rings } = settings.pd.client;
    try {
      await engine.addRegion(rings, describe(settings, key, deviceKey));
    } catch (error) {
      throw errnoOf(error) === 'EEXIST' ? new Refusal('EINVAL', 'bad_field', 'another region has that key') : error;
    }
    return new SoftRegion(engine, rings, key);
  }

  get rkey(): number {
    return this.lkey;
  }

  replace(next: RegionSettings, deviceKey?: number): Promise<void> {
    return this.#engine.replaceRegion(this.#rings, this.lkey, describe(next, this.lkey, deviceKey));
  }

  deactivate(): Promise<void> {
    return this.#engine.removeRegion(this.#rings, this.lkey);
  }

  async release(): Promise<void> {}
}
