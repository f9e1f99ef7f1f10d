/**
 * A socket that any user of the host can reach. Node's own would drop a descriptor that a caller sends along, whose
 * last close can block for as long as the caller likes, so this one is read and closed as a container's is.
 */
import { chmodSync, rmSync, writeSync } from 'node:fs';
import { Duplex } from 'node:stream';
import { errnoOf } from '../../../src/common/errors.js';
import type { HostUser } from '../../../src/common/schemas.js';
import type { Addon, Watcher } from '../../engine/addon.js';

const READ_BYTES = 16_384;
const LIFETIME_MS = 60_000;
const MOST_FOR_ONE = 32;
const MOST_FOR_ALL = 512;
const ACCEPT_PAUSE_MS = 100;

export class UserConnection extends Duplex {
  /** By the kernel's word, as of `connect`. */
  readonly user: HostUser;
  readonly #addon: Addon;
  readonly #fd: number;
  readonly #watcher: Watcher;
  readonly #timer = setTimeout(() => this.destroy(), LIFETIME_MS).unref();
  #wantsInput = false;
  #unsent: { bytes: Buffer; done: (error?: Error) => void } | undefined;

  constructor(addon: Addon, fd: number, user: HostUser) {
    super();
    this.user = user;
    this.#addon = addon;
    this.#fd = fd;
    this.#watcher = addon.watch(fd, () => this.#transfer());
    this.#watcher.want(false, false);
  }

  override _read(): void {
    this.#wantsInput = true;
    this.#watcher.want(true, this.#unsent !== undefined);
  }

  override _write(bytes: Buffer, _encoding: string, done: (error?: Error) => void): void {
    this.#unsent = { bytes, done };
    this.#watcher.want(this.#wantsInput, true);
  }

  override _final(done: () => void): void {
    done();
    this.destroy();
  }

  override _destroy(_error: Error | null, done: (error: null) => void): void {
    clearTimeout(this.#timer);
    this.#watcher.close();
    this.#addon.closeClientSocket(this.#fd);
    done(null);
  }

  #transfer(): void {
    try {
      this.#send();
      if (!this.destroyed && this.#wantsInput) this.#receive();
      if (!this.destroyed) this.#watcher.want(this.#wantsInput, this.#unsent !== undefined);
    } catch {
      this.destroy();
    }
  }

  #send(): void {
    const unsent = this.#unsent;
    if (!unsent) return;
    try {
      unsent.bytes = unsent.bytes.subarray(writeSync(this.#fd, unsent.bytes));
    } catch (error) {
      if (errnoOf(error) !== 'EAGAIN') throw error;
    }
    if (unsent.bytes.length > 0) return;
    this.#unsent = undefined;
    unsent.done();
  }

  #receive(): void {
    const bytes = Buffer.alloc(READ_BYTES);
    const length = this.#addon.receive(this.#fd, bytes);
    if (length < 0) return;
    this.#wantsInput = false;
    this.push(length === 0 ? null : bytes.subarray(0, length));
  }
}

export interface UserService {
  /** A user can have many ids, so all those without a grant count as one caller. */
  hasGrant(user: HostUser): boolean;
  serve(connection: UserConnection): void;
}

/** Returns the function that stops it. */
export function listenForUsers(addon: Addon, path: string, service: UserService): () => void {
  rmSync(path, { force: true });
  const listener = addon.listen(path, 'stream');
  chmodSync(path, 0o666);
  const open = new Map<UserConnection, number | 'stranger'>();
  let pause: NodeJS.Timeout | undefined;

  const admit = (fd: number): void => {
    const { uid, gid } = addon.peerCredentials(fd);
    const user = { uid, gids: [gid, ...addon.peerGroups(fd)] };
    const caller = service.hasGrant(user) ? uid : 'stranger';
    const own = [...open.values()].filter((other) => other === caller).length;
    if (own >= MOST_FOR_ONE || open.size >= MOST_FOR_ALL) throw new Error('too many connections');
    const connection = new UserConnection(addon, fd, user);
    open.set(connection, caller);
    service.serve(connection.on('close', () => open.delete(connection)));
  };
  const watcher = addon.watch(listener, () => {
    let fd = -1;
    try {
      fd = addon.accept(listener);
      if (fd >= 0) admit(fd);
    } catch {
      if (fd >= 0) return addon.closeClientSocket(fd);
      // Out of descriptors: the caller stays in the backlog, which would wake this again at once.
      watcher.want(false, false);
      pause = setTimeout(() => watcher.want(true, false), ACCEPT_PAUSE_MS).unref();
    }
  });
  return () => {
    clearTimeout(pause);
    watcher.close();
    addon.closeClientSocket(listener);
    rmSync(path, { force: true });
    for (const connection of open.keys()) connection.destroy();
  };
}
