import type { Client } from '../sessions/client.js';
import { Owned } from '../sessions/context.js';
import type { DataPlane, Placed } from './data-plane.js';

/** A verbs object that has a side in the data plane. Its `activate` sets `placed`. */
export abstract class VerbsObject<Side extends Placed = Placed> extends Owned {
  protected placed: Side | undefined;

  constructor(
    readonly client: Client,
    readonly plane: DataPlane,
  ) {
    super(client);
  }

  /** `placed`, for use once a context holds the object. */
  protected get active(): Side {
    if (!this.placed) throw new Error(`this ${this.kind} is not in the data plane`);
    return this.placed;
  }

  override deactivate(): Promise<void> {
    return this.active.deactivate();
  }

  override async release(): Promise<void> {
    await this.placed?.release();
  }
}
