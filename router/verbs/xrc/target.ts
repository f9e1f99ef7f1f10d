import type { Address } from '../../engine/addon.js';
import { type QpAttributes, qpAttributes } from '../../protocol/commands/verbs.js';
import { Mtu, nameOf, QpMask, QpState } from '../../protocol/constants.js';
import { Refusal } from '../../protocol/refusal.js';
import type { Target } from '../../registry/registry.js';
import type { Client } from '../../sessions/client.js';
import { type KeptPeer, keptPeerOf } from '../kept-qps.js';
import type { Paths } from '../paths.js';
import { type ListedQp, type QpObserver, type QpSummary, summaryOf } from '../queue-pair.js';
import type { Member } from './domain.js';
import type { KeptTarget } from './kept.js';
import type { Connection, Leg } from './leg.js';

/** One process's hold on a target. */
export interface Holder {
  readonly client: Client;
  /** Gives it IBV_EVENT_QP_FATAL. */
  tellOfFailure(): void;
  /** Has the target written to its process's record. */
  save(): void;
}

export interface Surroundings {
  readonly paths: Paths;
  readonly observer: QpObserver;
  /** For a change that nobody waits for. */
  report(change: Promise<unknown>): void;
}

const blank = (): QpAttributes => ({
  ...qpAttributes.read(Buffer.alloc(qpAttributes.size), 0, 'attr'),
  pathMtu: Mtu[4096],
});

/** An XRC receive QP. It lasts while any process holds it, and its legs do its work. */
export class XrcTarget implements Member, ListedQp {
  readonly holders = new Set<Holder>();
  readonly legs = new Set<Leg>();
  attr = blank();
  connection: Connection | undefined;
  #epoch = 0;
  /** From before a restart, until `reconnect` has found the way to it. */
  #keptPeer: KeptPeer | undefined;
  readonly #creator: Client;
  readonly #around: Surroundings;

  constructor(
    readonly qpNum: number,
    creator: Client,
    around: Surroundings,
    kept: KeptTarget | undefined,
  ) {
    if (kept) {
      this.attr = qpAttributes.read(Buffer.from(kept.attr, 'base64'), 0, 'attr');
      this.#epoch = kept.epoch;
      this.#keptPeer = kept.peer;
    }
    this.#creator = creator;
    this.#around = around;
  }

  /** Its longest holder. */
  get client(): Client {
    return [...this.holders].find(({ client }) => !client.closed)?.client ?? this.#creator;
  }

  get target(): Target | undefined {
    return this.connection?.peer;
  }

  get isUsable(): boolean {
    return this.attr.qpState !== QpState.ERR;
  }

  async modify(from: number, mask: number, attr: QpAttributes): Promise<void> {
    const receives = attr.qpState >= QpState.RTR && attr.qpState <= QpState.SQD;
    const way =
      receives && mask & QpMask.AV ? await this.#around.paths.connect(this.client.endpoint, attr.ahAttr) : undefined;
    if (from !== this.attr.qpState) {
      throw new Refusal(
        'EINVAL',
        'bad_transition',
        'the QP has just changed its state, in another process or by failing',
      );
    }
    if (way) this.#around.observer.checkAim(this, way.target, attr.destQpNum);
    const before = this.attr;
    this.#save();
    this.attr = attr.qpState === QpState.RESET ? blank() : attr;
    if (!receives) return this.#disconnect();
    const { peer, address } = way ? { peer: way.target, address: way.address } : (this.connection ?? {});
    if (!peer || !address) return;
    if (!this.connection) this.#epoch = (this.#epoch + 1) % 256;
    const concernsLegs = way || attr.qpAccessFlags !== before.qpAccessFlags || attr.minRnrTimer !== before.minRnrTimer;
    if (concernsLegs) await this.#connect(peer, address);
  }

  /** After a restart. A connection that policy no longer allows fails. */
  async reconnect(): Promise<void> {
    const kept = this.#keptPeer;
    if (!kept) return;
    const way = await this.#around.paths.findAgain(this.client.endpoint, kept).catch((error: unknown) => {
      if (!(error instanceof Refusal)) throw error;
    });
    if (this.#keptPeer !== kept) return;
    this.#keptPeer = undefined;
    if (way) await this.#connect(way.target, way.address);
    else this.fail();
  }

  describe(): KeptTarget {
    const attr = Buffer.alloc(qpAttributes.size);
    qpAttributes.write(attr, 0, this.attr);
    const peer = this.target ? keptPeerOf(this.client, this.target, this.attr.destQpNum) : this.#keptPeer;
    return { qpNum: this.qpNum, epoch: this.#epoch, attr: attr.toString('base64'), peer };
  }

  fail(): void {
    if (!this.isUsable) return;
    this.attr = { ...this.attr, qpState: QpState.ERR };
    this.#save();
    this.#around.report(this.#disconnect());
    for (const holder of this.holders) holder.tellOfFailure();
  }

  /** One of its legs has gone to ERR, and so do the others. */
  stop(): void {
    if (this.connection) this.fail();
  }

  summary(): QpSummary {
    const { connection, attr } = this;
    const peer = connection && { target: connection.peer, qpNum: attr.destQpNum };
    return summaryOf(this, { type: 'XRC_RECV', state: nameOf(QpState, attr.qpState) ?? 'ERR', path: 'switch' }, peer);
  }

  #save(): void {
    for (const holder of this.holders) holder.save();
  }

  async #connect(peer: Target, address: Address): Promise<void> {
    const connection = { epoch: this.#epoch, attr: this.attr, peer, address };
    this.connection = connection;
    this.#around.observer.aimed(this);
    await Promise.all([...this.legs].map((leg) => leg.connect(connection)));
  }

  async #disconnect(): Promise<void> {
    this.connection = this.#keptPeer = undefined;
    this.#around.observer.aimed(this);
    await Promise.all([...this.legs].map((leg) => leg.disconnect()));
  }
}
