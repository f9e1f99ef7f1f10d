import { setTimeout as sleep } from 'node:timers/promises';
import type { ICompare, IRequestOp } from 'etcd3';
import type { Logger } from 'pino';
import type { RouterConfig } from '../../../src/common/config.js';
import { invalidField, messageOf, VerbwayError } from '../../../src/common/errors.js';
import type { TenantSpec } from '../../../src/common/schemas.js';
import { addressInUse, StoreCache, tenantChanged } from '../cache.js';
import type { ExpectedRevision, HostRecord, PublishedAddress, Store, StoredTenant, StoreHealth } from '../store.js';
import { keepCompacting } from './compaction.js';
import { Lease } from './lease.js';
import { BRIEFLY_MS, Members } from './members.js';
import { type Entry, Mirror } from './mirror.js';
import * as records from './records.js';
import { exists, hasRevision, type Outcome, put, remove, Transactions } from './transactions.js';

const START_PATIENCE_MS = 15_000;
const REFRESH_TIMEOUT_MS = 1000;
/** etcd's default limit is 128 operations in a transaction. */
const KEYS_PER_TRANSACTION = 100;

type EtcdConfig = Pick<RouterConfig, 'etcd' | 'etcdTlsDir' | 'leaseSeconds'> &
  Partial<Pick<RouterConfig, 'etcdHistorySeconds'>>;

function expects(name: string, expected: ExpectedRevision): ICompare[] {
  if (expected === undefined) return [];
  if (expected !== null && !/^[1-9]\d{0,14}$/.test(expected)) throw tenantChanged(name);
  return [hasRevision(records.tenantKey(name), Number(expected))];
}

/** Tenants, and under each router's lease its host record and addresses, in etcd. */
export class EtcdStore extends StoreCache implements Store {
  readonly kind = 'etcd';
  readonly #members: Members;
  readonly #transactions: Transactions;
  readonly #mirror: Mirror;
  readonly #lease: Lease;
  readonly #log: Logger;
  readonly #where: string;
  readonly #heartbeatMs: number;
  readonly #historySeconds: number | undefined;
  /** What this router should have published, by key. `#reconcile` makes etcd agree. */
  readonly #owned = new Map<string, PublishedAddress>();
  readonly #contested = new Set<string>();
  readonly #closing = new AbortController();
  #self!: HostRecord;
  #health: StoreHealth = { reachable: false, detail: 'not connected yet' };
  #held = true;
  #dirty = false;
  #ownWrites: Promise<unknown> = Promise.resolve();
  #refreshing: Promise<void> | undefined;
  #nextRefresh: Promise<void> | undefined;
  #leaseTimer: NodeJS.Timeout | undefined;

  constructor(config: EtcdConfig, log: Logger) {
    super();
    if (!config.etcd?.length) throw invalidField('etcd', 'the etcd store needs --etcd URL');
    this.#where = `etcd at ${config.etcd.join(', ')}`;
    this.#members = new Members(config.etcd, config.etcdTlsDir);
    this.#transactions = new Transactions(this.#members);
    this.#mirror = new Mirror(this.#members, (key, entry, deleted) => this.#changed(key, entry, deleted));
    this.#lease = new Lease(this.#members, config.leaseSeconds);
    this.#heartbeatMs = Math.min(2000, (config.leaseSeconds * 1000) / 4);
    this.#historySeconds = config.etcdHistorySeconds;
    this.#log = log;
  }

  async open(self: HostRecord): Promise<void> {
    this.#self = self;
    for (const giveUpAt = Date.now() + START_PATIENCE_MS; ; await sleep(250)) {
      try {
        await this.#reaching(() => this.#join());
        break;
      } catch (error) {
        if (Date.now() < giveUpAt) continue;
        this.#disconnect();
        throw error;
      }
    }
    this.#leaseTimer = setInterval(() => this.#reportLease(), 250).unref();
    void this.#beat();
    if (this.#historySeconds) void keepCompacting(this.#members, this.#historySeconds, this.#closing.signal, this.#log);
  }

  async close(): Promise<void> {
    if (this.#closing.signal.aborted) return;
    this.#closing.abort();
    this.#mirror.close();
    try {
      await this.#lease.revoke();
      const mark = { success: [put(records.MARKER_KEY, '')] };
      await this.#members.call((etcd, options) => etcd.kv.txn(mark, options), BRIEFLY_MS);
    } catch (error) {
      this.#log.warn(`this router's addresses stay in ${this.#where} until its lease ends: ${messageOf(error)}`);
    }
    this.#disconnect();
  }

  health(): StoreHealth {
    return this.#health;
  }

  async putTenant(name: string, spec: TenantSpec, expected?: ExpectedRevision): Promise<StoredTenant> {
    const writes = [put(records.tenantKey(name), JSON.stringify(spec))];
    const result = await this.#commit(expects(name, expected), writes);
    if (!result.succeeded) throw tenantChanged(name);
    return { spec, revision: result.revision };
  }

  async deleteTenant(name: string, expected?: string): Promise<boolean> {
    const key = records.tenantKey(name);
    const result = await this.#commit([exists(key), ...expects(name, expected)], [remove(key)]);
    if (!result.succeeded && expected !== undefined && this.tenants().has(name)) throw tenantChanged(name);
    return result.succeeded;
  }

  publish(addresses: readonly PublishedAddress[]): Promise<void> {
    if (addresses.length === 0) return Promise.resolve();
    return this.#inTurn(async () => {
      const keys = addresses.map(records.addressKey);
      for (let attempt = 0; attempt < 5; attempt++) {
        if (this.#rivalOf(addresses)) await this.#commit([], []);
        const rival = this.#rivalOf(addresses);
        if (rival) throw addressInUse(rival);
        // A write that times out may still take effect, and must then be undone.
        this.#dirty = true;
        const unchanged = keys.map((key) => this.#unchanged(key));
        const writes = addresses.map((address) => this.#claim(address));
        if (!(await this.#commit(unchanged, writes)).succeeded) continue;
        for (const address of addresses) this.#owned.set(records.addressKey(address), address);
        return;
      }
      throw new VerbwayError('unavailable', `${addresses[0]?.ip} keeps changing hands in ${this.#where}: try again`);
    });
  }

  withdraw(addresses: readonly PublishedAddress[]): Promise<void> {
    const keys: string[] = [];
    const disown = (): void => {
      for (const address of addresses) {
        const key = records.addressKey(address);
        if (this.#owned.get(key)?.endpointId !== address.endpointId) continue;
        this.#owned.delete(key);
        this.#contested.delete(key);
        keys.push(key);
        this.#dirty = true;
      }
    };
    disown();
    const done = this.#inTurn(async () => {
      disown(); // again, for a `publish` that was still in the queue
      if (this.#health.reachable && !this.#closing.signal.aborted) await this.#reconcile(keys);
    }).catch(() => {}); // the heartbeat tries again
    return this.#health.reachable ? done : Promise.resolve();
  }

  refresh(): Promise<void> {
    // A read that is already under way may have started before the write that the caller is after.
    if (this.#refreshing) {
      this.#nextRefresh ??= this.#refreshing.then(() => {
        this.#nextRefresh = undefined;
        return this.refresh();
      });
      return this.#nextRefresh;
    }
    const timeout = sleep(REFRESH_TIMEOUT_MS, undefined, { ref: false });
    this.#refreshing = Promise.race([this.#catchUp().catch(() => {}), timeout]).then(() => {
      this.#refreshing = undefined;
    });
    return this.#refreshing;
  }

  async #catchUp(): Promise<void> {
    const marker = await this.#members.range({ key: Buffer.from(records.MARKER_KEY) });
    await this.#mirror.reach(Number(marker.kvs[0]?.mod_revision ?? 0));
  }

  async #join(): Promise<void> {
    await this.#mirror.reload();
    await this.#lease.renew();
    const key = records.hostKey(this.#self.id);
    const previous = this.#mirror.entries.get(key)?.lease;
    await this.#commit([], [put(key, JSON.stringify(this.#self), this.#lease.id)]);
    // That fails if the previous run's lease has just ended by itself; `#reconcile` covers any other cause.
    if (previous && previous !== this.#lease.id) await this.#lease.revoke(previous).catch(() => {});
    await this.#reconcile();
  }

  async #beat(): Promise<void> {
    const { signal } = this.#closing;
    while (!signal.aborted) {
      const healthy = this.#health.reachable && this.#mirror.watching;
      await sleep(healthy ? this.#heartbeatMs : 250, undefined, { signal, ref: false }).catch(() => {});
      if (signal.aborted) return;
      await this.#reaching(async () => {
        if (!(await this.#lease.renew())) this.#dirty = true;
        // Reading the marker also exposes a watch that has silently stopped.
        await (this.#mirror.watching ? this.#catchUp() : this.#mirror.reload());
      }).catch(() => {});
      // Not awaited: a long queue of writes must not delay the next renewal.
      if (this.#dirty && this.#health.reachable) void this.#inTurn(() => this.#reconcileIfDirty()).catch(() => {});
    }
  }

  #reportLease(): void {
    const held =
      this.#lease.certain && this.#mirror.entries.get(records.hostKey(this.#self.id))?.lease === this.#lease.id;
    if (held === this.#held) return;
    this.#held = held;
    if (held) this.#log.info(`this router has a lease in ${this.#where} again`);
    else this.#log.warn(`this router has lost its lease in ${this.#where}: new connections may not find it`);
    this.emit({ kind: 'lease', held });
  }

  async #reconcileIfDirty(): Promise<void> {
    if (!this.#dirty || this.#closing.signal.aborted) return;
    this.#dirty = false;
    try {
      await this.#reconcile();
    } catch (error) {
      this.#dirty = true;
      throw error;
    }
  }

  /** Writes whatever makes these keys, by default all that concern this host, what they should be. */
  async #reconcile(keys?: readonly string[]): Promise<void> {
    const { id, startedAt } = this.#self;
    if (this.hosts().has(id) && this.hosts().get(id)?.startedAt !== startedAt) {
      this.#contest(records.hostKey(id), `another router has taken the host id ${id}: give each its own --host-id`);
      return;
    }
    const published = (): string[] => [...this.addresses()].filter(({ host }) => host === id).map(records.addressKey);
    const all = keys ?? new Set([records.hostKey(id), ...this.#owned.keys(), ...published()]);
    const repairs = [...all].flatMap((key) => {
      const write = this.#repair(key);
      return write ? [{ write, condition: this.#unchanged(key) }] : [];
    });
    while (repairs.length > 0) {
      const batch = repairs.splice(0, KEYS_PER_TRANSACTION);
      const conditions = batch.map(({ condition }) => condition);
      const writes = batch.map(({ write }) => write);
      if (!(await this.#commit(conditions, writes)).succeeded) this.#dirty = true;
    }
  }

  #repair(key: string): IRequestOp | undefined {
    const leased = this.#mirror.entries.get(key)?.lease === this.#lease.id;
    const parsed = records.parseKey(key);
    if (parsed?.kind !== 'address') return leased ? undefined : put(key, JSON.stringify(this.#self), this.#lease.id);
    const current = this.address(parsed.tenant, parsed.ip);
    const wanted = this.#owned.get(key);
    if (!wanted) return current?.host === this.#self.id ? remove(key) : undefined;
    if (current && current.host !== this.#self.id) {
      this.#contest(key, `endpoint ${wanted.endpointId} lost its address: ${addressInUse(current).message}`);
      return undefined;
    }
    this.#contested.delete(key);
    return leased && current?.endpointId === wanted.endpointId ? undefined : this.#claim(wanted);
  }

  #contest(key: string, message: string): void {
    if (!this.#contested.has(key)) this.#log.error(message);
    this.#contested.add(key);
  }

  /** An address of this host's that is no longer owned only awaits its removal, so it is no rival. */
  #rivalOf(addresses: readonly PublishedAddress[]): PublishedAddress | undefined {
    for (const address of addresses) {
      const current = this.address(address.tenant, address.ip);
      const holder = current && current.host !== this.#self.id ? current : this.#owned.get(records.addressKey(address));
      if (holder && (holder.endpointId !== address.endpointId || holder.host !== address.host)) return holder;
    }
    return undefined;
  }

  #claim(address: PublishedAddress): IRequestOp {
    return put(records.addressKey(address), records.encodeAddress(address), this.#lease.id);
  }

  #unchanged(key: string): ICompare {
    return hasRevision(key, this.#mirror.entries.get(key)?.revision ?? 0);
  }

  #inTurn(action: () => Promise<void>): Promise<void> {
    const done = this.#ownWrites.then(action);
    this.#ownWrites = done.catch(() => {});
    return done;
  }

  /** Whether or not the conditions hold, the cache is up to date afterwards. */
  #commit(compare: ICompare[], writes: IRequestOp[]): Promise<Outcome> {
    return this.#reaching(async () => {
      const result = await this.#transactions.commit(compare, writes);
      await this.#mirror.reach(Number(result.revision));
      return result;
    });
  }

  /** Runs calls to etcd, and keeps the health in step with how they end. */
  async #reaching<Result>(calls: () => Promise<Result>): Promise<Result> {
    try {
      const result = await calls();
      if (!this.#health.reachable) this.#log.info(`connected to ${this.#where}`);
      this.#health = { reachable: true };
      return result;
    } catch (error) {
      if (error instanceof VerbwayError) throw error;
      const full = messageOf(error).includes('database space exceeded');
      const detail = `${this.#where} ${full ? 'is full' : 'is unavailable'}: ${messageOf(error)}`;
      if (this.#health.reachable && !this.#closing.signal.aborted) this.#log.warn(detail);
      this.#health = { reachable: false, detail };
      throw new VerbwayError(full ? 'storage-failed' : 'unavailable', detail, { cause: error });
    }
  }

  #changed(key: string, entry: Entry | undefined, deleted: boolean): void {
    const parsed = records.parseKey(key);
    if (this.#owned.has(key) || key === records.hostKey(this.#self.id)) this.#dirty = true;
    /** A damaged value leaves the cache as it was. */
    const cache = <Value>(decode: (entry: Entry) => Value, store: (value: Value | undefined) => void): void => {
      let value: Value | undefined;
      try {
        value = entry && decode(entry);
      } catch (error) {
        this.#log.error({ key }, `ignoring a damaged value in ${this.#where}: ${messageOf(error)}`);
        return;
      }
      store(value);
    };
    if (parsed?.kind === 'tenant' && deleted) {
      this.cacheTenantDeletion(parsed.name);
    } else if (parsed?.kind === 'tenant') {
      cache(
        ({ value, revision }) => ({ spec: records.decodeTenant(value), revision: String(revision) }),
        (tenant) => this.cacheTenant(parsed.name, tenant),
      );
    } else if (parsed?.kind === 'host') {
      cache(
        ({ value }) => records.decodeHost(parsed.id, value),
        (host) => this.cacheHost(parsed.id, host),
      );
    } else if (parsed?.kind === 'address') {
      cache(
        ({ value }) => records.decodeAddress(parsed.tenant, parsed.ip, value),
        (address) => {
          if (address?.host === this.#self.id) this.#dirty = true;
          this.cacheAddress(parsed.tenant, parsed.ip, address);
        },
      );
    }
  }

  #disconnect(): void {
    this.#closing.abort();
    clearInterval(this.#leaseTimer);
    this.#mirror.close();
    this.#members.close();
  }
}
