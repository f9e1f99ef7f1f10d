import type { Address, Engine } from '../engine/addon.js';
import { QpEvent, QpState, QpType } from '../protocol/constants.js';
import type { Target } from '../registry/registry.js';
import type { Client } from '../sessions/client.js';
import type { PlacedQp, QpChange, QpPath, QpSpec } from '../verbs/data-plane.js';
import type { Channels } from './channels.js';

export interface Switching {
  readonly engine: Engine;
  readonly channels: Channels;
  /** For a change that nobody waits for. */
  report(change: Promise<unknown>): void;
}

/** A QP on the soft path: its route through the switch, from RTR until it is reset or cut. */
export class RoutedQp implements PlacedQp {
  #hasRoute = false;
  readonly #switching: Switching;
  readonly #spec: QpSpec;
  readonly #onRelease: () => void | Promise<void>;

  constructor(
    switching: Switching,
    spec: QpSpec,
    readonly qpNum: number,
    onRelease: () => void | Promise<void>,
  ) {
    this.#switching = switching;
    this.#spec = spec;
    this.#onRelease = onRelease;
  }

  get client(): Client {
    return this.#spec.client;
  }

  get path(): QpPath {
    return this.client.board.qpStatus(this.#spec.slot).isDirect ? 'direct' : 'switch';
  }

  /** Its library checks the transitions, and harms only itself by a wrong one. */
  checkConnection(): void {}

  connect(change: QpChange, _: Target, address: Address): Promise<void> {
    return this.#addRoute(change, address);
  }

  async modify(change: QpChange): Promise<void> {
    if (this.#spec.type !== 'UD') await this.#switching.engine.catchUp(this.client.rings);
    else if (change.attr.qpState === QpState.RTR) await this.#addRoute(change, undefined);
  }

  async reset(): Promise<void> {
    // The switch tells a connected peer. Nobody could tell the senders of datagrams, but by taking their channels.
    this.#switching.channels[this.#spec.type === 'UD' ? 'revoke' : 'forget'](this);
    if (!this.#hasRoute) return;
    this.#hasRoute = false;
    const { engine } = this.#switching;
    // A leg's library does not know of the reset, and would go on serving its channel.
    const isLeg = this.#spec.targetQpn !== undefined;
    await Promise.all([
      engine.removeRoute(this.client.rings, this.qpNum),
      isLeg && engine.postEvent(this.client.rings, QpEvent.SILENT_FAILURE, { qpn: this.qpNum }),
    ]);
  }

  async check(): Promise<void> {}

  fail(): boolean {
    const { engine, report } = this.#switching;
    const hadRoute = this.#hasRoute;
    report(engine.postEvent(this.client.rings, QpEvent.FATAL, { qpn: this.qpNum }));
    report(this.reset());
    return hadRoute;
  }

  stop(): void {}

  deactivate(): Promise<void> {
    // What is still sent to it is dropped by its library, so the senders keep their channels.
    this.#switching.channels.forget(this);
    return this.reset();
  }

  async release(): Promise<void> {
    this.#switching.channels.forget(this);
    await this.#onRelease();
  }

  #addRoute({ epoch, attr }: QpChange, to: Address | undefined): Promise<void> {
    const { client, slot, type, pd, srq, targetQpn } = this.#spec;
    const { qpAccessFlags: access, minRnrTimer } = attr;
    const leg = srq && targetQpn !== undefined ? { srq: srq.handle, targetQpn, access, minRnrTimer } : undefined;
    this.#switching.channels.revoke(this);
    this.#hasRoute = true;
    const ends = { qpn: this.qpNum, to, peerQpn: attr.destQpNum, receivePsn: attr.rqPsn & 0xffffff };
    return this.#switching.engine.addRoute(client.rings, {
      ...ends,
      leg,
      type: QpType[type],
      pd: pd.handle,
      slot,
      epoch,
    });
  }
}
