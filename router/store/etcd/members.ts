import { isDeepStrictEqual } from 'node:util';
import type { Etcd3, IRangeRequest, IRangeResponse } from 'etcd3';
import { invalidField } from '../../../src/common/errors.js';
import { type Credentials, connectMember, etcdUrl, readCredentials } from './connection.js';

/** How long a member may be silent before the next is asked as well. */
const NEXT_MEMBER_MS = 500;
const LONE_MEMBER_TIMEOUT_MS = 3000;
/** A hung leader is replaced in one to two seconds with etcd's defaults, and a split vote doubles that. */
const TIMEOUT_MS = 6000;
/** For calls that hold up a start or a shutdown, and may fail. */
export const BRIEFLY_MS = 1500;

export interface CallOptions {
  deadline: number;
}

/** etcd's members. Calls go to the one that answered last, and on to the others when it fails or is silent. */
export class Members {
  readonly #urls: string[];
  readonly #tlsDir: string | undefined;
  readonly #switchListeners: (() => void)[] = [];
  #credentials: Credentials | undefined;
  #clients: Etcd3[];
  #preferred = 0;
  #closed = false;

  constructor(urls: readonly string[], tlsDir: string | undefined) {
    this.#urls = urls.map((url) => etcdUrl(url, tlsDir !== undefined));
    if (new Set(this.#urls.map((url) => url.split(':')[0])).size > 1) {
      throw invalidField('etcd', 'the URLs must be all http or all https');
    }
    this.#tlsDir = tlsDir;
    this.#credentials = tlsDir === undefined ? undefined : readCredentials(tlsDir);
    this.#clients = this.#urls.map((url) => connectMember(url, this.#credentials));
  }

  /** The member to open a long-lived stream to. */
  get current(): Etcd3 {
    return this.#clients[this.#preferred] as Etcd3;
  }

  onSwitch(listener: () => void): void {
    this.#switchListeners.push(listener);
  }

  /** Gives the first answer. `request` may run several times, and late, so it must be safe to repeat. */
  call<Result>(request: (etcd: Etcd3, options: CallOptions) => Promise<Result>, timeoutMs?: number): Promise<Result> {
    const count = this.#urls.length;
    const deadline = Date.now() + (timeoutMs ?? (count === 1 ? LONE_MEMBER_TIMEOUT_MS : TIMEOUT_MS));
    const first = this.#preferred;
    const failures = new Map<number, unknown>();
    let asked = 0;
    let settled = false;
    let timer: NodeJS.Timeout | undefined;

    return new Promise<Result>((resolve, reject) => {
      const askNext = async (): Promise<void> => {
        const member = (first + asked++) % count;
        clearTimeout(timer);
        // Members are asked again in turn, since what they passed to a hung leader is lost.
        if (count > 1) timer = setTimeout(() => void askNext(), NEXT_MEMBER_MS);
        try {
          const result = await request(this.#clients[member] as Etcd3, { deadline });
          if (settled) return;
          this.#prefer(member);
          resolve(result);
        } catch (error) {
          if (settled) return;
          failures.set(member, error);
          this.#followRenewal();
          if (failures.size < count && Date.now() < deadline) return asked < count ? askNext() : undefined;
          reject([...failures.values()][0]);
        }
        settled = true;
        clearTimeout(timer);
      };
      void askNext();
    });
  }

  range(request: IRangeRequest): Promise<IRangeResponse> {
    return this.call((etcd, options) => etcd.kv.range(request, options));
  }

  close(): void {
    this.#closed = true;
    for (const client of this.#clients) client.close();
  }

  #prefer(member: number): void {
    if (member === this.#preferred) return;
    this.#preferred = member;
    for (const listener of this.#switchListeners) listener();
  }

  /** An open connection outlives its certificate, so the files matter again only once a call has failed. */
  #followRenewal(): void {
    if (this.#tlsDir === undefined || this.#closed) return;
    try {
      const latest = readCredentials(this.#tlsDir);
      if (isDeepStrictEqual(latest, this.#credentials)) return;
      const replaced = this.#clients;
      this.#clients = this.#urls.map((url) => connectMember(url, latest));
      this.#credentials = latest;
      for (const client of replaced) client.close();
    } catch {
      // The files are half-way through a renewal. The next failure looks again.
    }
  }
}
