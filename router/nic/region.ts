import type { Real } from '../engine/nic.js';
import type { SoftRegion } from '../soft/region.js';
import type { SoftPath } from '../soft/soft-path.js';
import type { PlacedRegion, RegionSettings } from '../verbs/data-plane.js';

export interface RealRegion {
  handle: Real<'mr'>;
  lkey: number;
  rkey: number;
}

interface Registrar {
  register(settings: RegionSettings): Promise<RealRegion>;
  release(handle: Real<'mr'>): Promise<void>;
}

/** Its lkey is the library's, since those of two devices may be equal. The engine checks entries, and gives them the device's. */
export class NicRegion implements PlacedRegion {
  readonly #device: Registrar;
  readonly #inEngine: SoftRegion;
  #real: RealRegion;

  constructor(device: Registrar, inEngine: SoftRegion, real: RealRegion) {
    this.#device = device;
    this.#inEngine = inEngine;
    this.#real = real;
  }

  static async add(settings: RegionSettings, key: number, soft: SoftPath, device: Registrar): Promise<NicRegion> {
    const real = await device.register(settings);
    try {
      return new NicRegion(device, await soft.addRegion(settings, key, real.lkey), real);
    } catch (error) {
      await device.release(real.handle);
      throw error;
    }
  }

  get lkey(): number {
    return this.#inEngine.lkey;
  }

  get rkey(): number {
    return this.#real.rkey;
  }

  async replace(next: RegionSettings): Promise<void> {
    let spare = await this.#device.register(next);
    try {
      await this.#inEngine.replace(next, spare.lkey);
      [this.#real, spare] = [spare, this.#real];
    } finally {
      await this.#device.release(spare.handle);
    }
  }

  deactivate(): Promise<void> {
    return this.#inEngine.deactivate();
  }

  release(): Promise<void> {
    return this.#device.release(this.#real.handle);
  }
}
