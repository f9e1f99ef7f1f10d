import { randomInt } from 'node:crypto';
import { closeSync } from 'node:fs';
import type { Addon } from '../engine/addon.js';
import type { Account } from '../sessions/account.js';
import type { Client } from '../sessions/client.js';

/** Until both processes have taken theirs. */
const DESCRIPTORS_PER_SIDE = 2;
/** Channels only save time, so they leave the rest of a quota to what programs cannot do without. */
const MOST_SHARE = 0.5;

interface Side {
  readonly client: Client;
  readonly slot: number;
  state: 'offered' | 'taken' | 'gone';
  readonly memory: number;
  readonly doorbell: number;
}

/** Processes may still have channels of the last run. */
let lastId = randomInt(0xffffffff);

/** Two rings in one sealed file, for exactly two processes. It is charged to their tenant while either may hold it. */
export class Channel {
  /** Never 0, which is an empty slot. */
  readonly id = (lastId++ % 0xffffffff) + 1;
  isWithdrawn = false;
  readonly #account: Account;
  readonly #sides: Side[];

  static fits(addon: Addon, account: Account): boolean {
    return (
      account.room('sharedBytes', MOST_SHARE) >= addon.sharedBytesPerChannel &&
      account.room('descriptors', MOST_SHARE) >= 2 * DESCRIPTORS_PER_SIDE
    );
  }
  readonly #addon: Addon;
  readonly #changed: (client: Client) => void;

  /** Both clients must have a free slot. `changed` is called for each when its board has changed. */
  constructor(addon: Addon, clients: readonly [Client, Client], changed: (client: Client) => void) {
    this.#addon = addon;
    this.#changed = changed;
    this.#account = clients[0].account;
    const fds: number[] = [];
    try {
      fds.push(addon.sealedMemory('verbway-channel', addon.sharedBytesPerChannel));
      fds.push(addon.duplicate(fds[0] as number));
      fds.push(...addon.socketPair('stream'));
    } catch (error) {
      for (const fd of fds) closeSync(fd);
      throw error;
    }
    this.#account.count({ sharedBytes: addon.sharedBytesPerChannel, descriptors: fds.length });
    this.#sides = clients.map((client, index) => ({
      client,
      slot: client.board.takeChannelSlot(),
      state: 'offered',
      memory: fds[index] as number,
      doorbell: fds[index + 2] as number,
    }));
    for (const side of this.#sides) this.#show(side, this.id);
  }

  get isReady(): boolean {
    return !this.isWithdrawn && this.#sides.every(({ state }) => state === 'taken');
  }

  slotOf(client: Client): number {
    return this.#sideOf(client).slot;
  }

  isHeldBy(client: Client): boolean {
    return this.#sideOf(client).state !== 'gone';
  }

  /** The caller owns the descriptors. Undefined unless they are still on offer. */
  take(client: Client): { side: number; memory: number; doorbell: number } | undefined {
    const side = this.#sideOf(client);
    if (side.state !== 'offered') return undefined;
    side.state = 'taken';
    this.#account.give({ descriptors: DESCRIPTORS_PER_SIDE });
    return { side: this.#sides.indexOf(side), memory: side.memory, doorbell: side.doorbell };
  }

  /** Each library moves its traffic to the switch, and then drops the channel. */
  withdraw(): void {
    if (this.isWithdrawn) return;
    this.isWithdrawn = true;
    for (const side of this.#sides) {
      this.#show(side, 0);
      if (side.state === 'offered') this.#free(side);
    }
  }

  drop(client: Client): void {
    this.withdraw();
    this.#free(this.#sideOf(client));
  }

  #sideOf(client: Client): Side {
    return this.#sides.find((side) => side.client === client) as Side;
  }

  #show({ client, slot }: Side, id: number): void {
    client.board.showChannel(slot, id);
    this.#changed(client);
  }

  #free(side: Side): void {
    if (side.state === 'gone') return;
    if (side.state === 'offered') {
      // The other process may have filled these with pages and descriptors.
      this.#addon.closeElsewhere(side.memory);
      this.#addon.closeClientSocket(side.doorbell);
      this.#account.give({ descriptors: DESCRIPTORS_PER_SIDE });
    }
    side.state = 'gone';
    side.client.board.freeChannelSlot(side.slot);
    if (this.#sides.every(({ state }) => state === 'gone')) {
      this.#account.give({ sharedBytes: this.#addon.sharedBytesPerChannel });
    }
  }
}
