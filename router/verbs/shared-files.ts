/**
 * A process's own tmpfs and hugetlbfs files, on the NIC path. It can shrink them at any time, so nothing here touches
 * their pages: the device pins those, on a thread for registrations.
 */
import type { Addon } from '../engine/addon.js';
import { memoryConstants } from '../protocol/commands/memory.js';
import { Refusal } from '../protocol/refusal.js';
import type { Client } from '../sessions/client.js';

export interface SharedFile {
  readonly isShared: true;
  readonly id: 0;
  /** Its size is not ours to know: registration fails beyond its end. */
  readonly pages: number;
  fd: number | undefined;
}

export class SharedFiles {
  readonly #files = new Map<number, SharedFile>();
  readonly #client: Client;
  readonly #addon: Addon;
  #inbox: number | undefined;
  #lastNumber: number = memoryConstants.MAX_ARENAS;

  constructor(client: Client, addon: Addon) {
    this.#client = client;
    this.#addon = addon;
    client.onClose(() => {
      this.#closeInbox();
      for (const number of this.#files.keys()) this.close(number);
    });
  }

  get(number: number): SharedFile | undefined {
    return this.#files.get(number);
  }

  /** In place of an earlier one. The caller owns the descriptor. */
  openInbox(): number {
    if (this.#client.endpoint.dataPath !== 'nic') {
      throw new Refusal('EOPNOTSUPP', 'unsupported', 'only the NIC path takes files; use `staged` memory');
    }
    this.#closeInbox();
    const [ours, theirs] = this.#addon.descriptorInbox();
    try {
      this.#client.account.take({ descriptors: 2 });
    } catch (error) {
      for (const end of [ours, theirs]) this.#addon.closeClientSocket(end);
      throw error;
    }
    this.#inbox = ours;
    return theirs;
  }

  adopt(): number {
    const received: number[] = [];
    try {
      if (this.#inbox !== undefined) this.#addon.receive(this.#inbox, new Uint8Array(1), received);
      const [fd] = received;
      if (fd === undefined || received.length > 1 || !this.#addon.isMemoryFile(fd)) {
        const message = 'the NIC path takes shared mappings only of tmpfs and hugetlbfs files; use dataPath: soft';
        throw new Refusal('EOPNOTSUPP', 'unsupported', message);
      }
      this.#client.account.take({ descriptors: 1 });
      this.#files.set(++this.#lastNumber, { isShared: true, id: 0, pages: 2 ** 32, fd });
      return this.#lastNumber;
    } catch (error) {
      for (const fd of received) this.#addon.closeElsewhere(fd);
      this.#closeInbox();
      throw error;
    }
  }

  close(number: number): void {
    const file = this.#files.get(number);
    if (file?.fd === undefined) return;
    this.#files.delete(number);
    this.#addon.closeElsewhere(file.fd);
    file.fd = undefined;
    this.#client.account.give({ descriptors: 1 });
  }

  #closeInbox(): void {
    if (this.#inbox === undefined) return;
    this.#addon.closeClientSocket(this.#inbox);
    this.#inbox = undefined;
    this.#client.account.give({ descriptors: 2 });
  }
}
