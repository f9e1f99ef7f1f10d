import { errnoOf } from '../../src/common/errors.js';
import type { ClientRef, Engine, Region } from '../engine/addon.js';
import { Access, OPTIONAL_ACCESS } from '../protocol/constants.js';
import { Refusal } from '../protocol/refusal.js';
import { trimExtents } from '../verbs/arenas.js';
import type { PlacedRegion, RegionSettings } from '../verbs/data-plane.js';

function describe({ pd, address, length, iova, access, extents }: RegionSettings, key: number): Region {
  return {
    key,
    pd: pd.handle,
    length,
    iova: access & Access.ZERO_BASED ? 0n : iova,
    access: access & ~OPTIONAL_ACCESS,
    extents: trimExtents(extents, address, length),
  };
}

/** A `mapped` region that the engine reads and writes. */
export class SoftRegion implements PlacedRegion {
  readonly #engine: Engine;
  readonly #rings: ClientRef;

  constructor(
    engine: Engine,
    rings: ClientRef,
    public lkey: number,
  ) {
    this.#engine = engine;
    this.#rings = rings;
  }

  static async add(engine: Engine, settings: RegionSettings, key: number): Promise<SoftRegion> {
    const { rings } = settings.pd.client;
    try {
      await engine.addRegion(rings, describe(settings, key));
    } catch (error) {
      throw errnoOf(error) === 'EEXIST' ? new Refusal('EINVAL', 'bad_field', 'another region has that key') : error;
    }
    return new SoftRegion(engine, rings, key);
  }

  get rkey(): number {
    return this.lkey;
  }

  async replace(next: RegionSettings, key = this.lkey): Promise<void> {
    await this.#engine.replaceRegion(this.#rings, this.lkey, describe(next, key));
    this.lkey = key;
  }

  deactivate(): Promise<void> {
    return this.#engine.removeRegion(this.#rings, this.lkey);
  }

  async release(): Promise<void> {}
}
