import { setTimeout as sleep } from 'node:timers/promises';
import type { ICompare, IRequestOp } from 'etcd3';
import type { Logger } from 'pino';
import type { RouterConfig } from '../../../src/common/config.js';
import { invalidField, messageOf, VerbwayError } from '../../../src/common/errors.js';
import type { TenantSpec } from '../../../src/common/schemas.js';
import { SerialQueue } from '../../../src/common/serial-queue.js';
import { addressInUse, tenantChanged } from '../cache.js';
import { LeasedStore } from '../leased-store.js';
import { Ownership } from '../ownership.js';
import type { ExpectedRevision, HostRecord, PublishedAddress, Store, StoredTenant } from '../store.js';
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
export class EtcdStore extends LeasedStore implements Store {
  readonly kind = 'etcd';
  readonly #members: Members;
  readonly #transactions: Transactions;
  readonly #mirror: Mirror;
  #lease: Lease;
  readonly #leaseSeconds: number;
  readonly #heartbeatMs: number;
  readonly #historySeconds: number | undefined;
  /** `#reconcile` makes etcd agree. */
  readonly #ownership: Ownership;
  readonly #ownWrites = new SerialQueue();
  #self!: HostRecord;
  #dirty = false;
  #refreshing: Promise<void> | undefined;
  #nextRefresh: Promise<void> | undefined;

  constructor(config: EtcdConfig, log: Logger) {
    if (!config.etcd?.length) throw invalidField('etcd', 'the etcd store needs --etcd URL');
    super(`etcd at ${config.etcd.join(', ')}`, log);
    this.#members = new Members(config.etcd, config.etcdTlsDir);
    this.#transactions = new Transactions(this.#members);
    this.#mirror = new Mirror(this.#members, (key, entry, deleted) => this.#changed(key, entry, deleted));
    this.#lease = new Lease(this.#members, config.leaseSeconds);
    this.#leaseSeconds = config.leaseSeconds;
    this.#heartbeatMs = Math.min(2000, (config.leaseSeconds * 1000) / 4);
    this.#historySeconds = config.etcdHistorySeconds;
    this.#ownership = new Ownership(records.addressKey, log);
  }

  async warmUp(): Promise<void> {
    const key = Buffer.from(records.hostKey(''));
    await this.#members.call((etcd, options) => etcd.kv.range({ key }, options), BRIEFLY_MS).catch(() => {});
  }

  async open(self: HostRecord): Promise<void> {
    this.#self = self;
    for (const giveUpAt = Date.now() + START_PATIENCE_MS; ; await sleep(250)) {
      try {
        await this.reaching(() => this.#join());
        break;
      } catch (error) {
        if (Date.now() < giveUpAt) continue;
        this.#disconnect();
        throw error;
      }
    }
    this.keepLease();
    if (this.#historySeconds) void keepCompacting(this.#members, this.#historySeconds, this.closing.signal, this.log);
  }

  async close(staySeconds?: number): Promise<void> {
    if (this.closing.signal.aborted) return;
    this.closing.abort();
    try {
      if (staySeconds === undefined) await this.#leave();
      else if (staySeconds > 0)
        await Promise.race([this.#stay(staySeconds), sleep(BRIEFLY_MS, undefined, { ref: false })]);
    } catch (error) {
      this.log.warn(`this router's addresses stay in ${this.where} until its lease ends: ${messageOf(error)}`);
    }
    this.#disconnect();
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
    return this.#ownWrites.run(async () => {
      const keys = addresses.map(records.addressKey);
      if (addresses.every((address) => this.#isPublished(address))) return;
      for (let attempt = 0; attempt < 5; attempt++) {
        if (this.#rivalOf(addresses)) await this.#commit([], []);
        const rival = this.#rivalOf(addresses);
        if (rival) throw addressInUse(rival);
        // A write that times out may still take effect, and must then be undone.
        this.#dirty = true;
        const unchanged = keys.map((key) => this.#unchanged(key));
        const writes = addresses.map((address) => this.#claim(address));
        if (!(await this.#commit(unchanged, writes)).succeeded) continue;
        this.#ownership.own(addresses);
        return;
      }
      throw new VerbwayError('unavailable', `${addresses[0]?.ip} keeps changing hands in ${this.where}: try again`);
    });
  }

  withdraw(addresses: readonly PublishedAddress[]): Promise<void> {
    const keys: string[] = [];
    const disown = (): void => {
      keys.push(...this.#ownership.disown(addresses));
      this.#dirty ||= keys.length > 0;
    };
    disown();
    return this.bestEffort(
      this.#ownWrites.run(async () => {
        disown(); // again, for a `publish` that was still in the queue
        if (this.health().reachable && !this.closing.signal.aborted) await this.#reconcile(keys);
      }),
    );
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

  async #leave(): Promise<void> {
    this.#mirror.close();
    await this.#lease.revoke();
    const mark = { success: [put(records.MARKER_KEY, '')] };
    await this.#members.call((etcd, options) => etcd.kv.txn(mark, options), BRIEFLY_MS);
  }

  /** Moves all that is published to a lease of that length. */
  #stay(seconds: number): Promise<void> {
    return this.#ownWrites.run(async () => {
      const lease = new Lease(this.#members, Math.max(seconds, this.#leaseSeconds));
      await lease.renew();
      this.#lease = lease;
      this.#self = { ...this.#self, restarting: true };
      await this.#reconcile();
    });
  }

  #isPublished(address: PublishedAddress): boolean {
    const key = records.addressKey(address);
    const isOwn = [this.#ownership.owned.get(key), this.address(address.tenant, address.ip)].every(
      (found) => found?.endpointId === address.endpointId && found.host === address.host,
    );
    return isOwn && this.#mirror.entries.get(key)?.lease === this.#lease.id;
  }

  async #join(): Promise<void> {
    await Promise.all([this.#mirror.reload(), this.#lease.renew()]);
    this.#ownership.own(this.addressesOn(this.#self.id));
    const key = records.hostKey(this.#self.id);
    const previous = this.#mirror.entries.get(key)?.lease;
    await this.#commit([], [put(key, JSON.stringify(this.#self), this.#lease.id)]);
    await this.#reconcile();
    // Nothing is left under it, and it would end by itself.
    if (previous && previous !== this.#lease.id) void this.#lease.revoke(previous).catch(() => {});
  }

  protected get holdsLease(): boolean {
    return this.#lease.certain && this.#mirror.entries.get(records.hostKey(this.#self.id))?.lease === this.#lease.id;
  }

  protected get pauseMs(): number {
    return this.health().reachable && this.#mirror.watching ? this.#heartbeatMs : 250;
  }

  protected async renew(): Promise<void> {
    if (!(await this.#lease.renew())) this.#dirty = true;
    // Reading the marker also exposes a watch that has silently stopped.
    await (this.#mirror.watching ? this.#catchUp() : this.#mirror.reload());
  }

  protected async repair(): Promise<void> {
    if (this.#dirty) await this.#ownWrites.run(() => this.#reconcileIfDirty()).catch(() => {});
  }

  protected explain(cause: unknown): VerbwayError {
    const full = messageOf(cause).includes('database space exceeded');
    const detail = `${this.where} ${full ? 'is full' : 'is unavailable'}: ${messageOf(cause)}`;
    return new VerbwayError(full ? 'storage-failed' : 'unavailable', detail, { cause });
  }

  async #reconcileIfDirty(): Promise<void> {
    if (!this.#dirty || this.closing.signal.aborted) return;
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
      this.#ownership.complain(
        records.hostKey(id),
        `another router has taken the host id ${id}: give each its own --host-id`,
      );
      return;
    }
    const published = (): string[] => this.addressesOn(id).map(records.addressKey);
    const all = keys ?? new Set([records.hostKey(id), ...this.#ownership.owned.keys(), ...published()]);
    const repairs = [...all].flatMap((key) => {
      const write = this.#correction(key);
      return write ? [{ write, condition: this.#unchanged(key) }] : [];
    });
    while (repairs.length > 0) {
      const batch = repairs.splice(0, KEYS_PER_TRANSACTION);
      const conditions = batch.map(({ condition }) => condition);
      const writes = batch.map(({ write }) => write);
      if (!(await this.#commit(conditions, writes)).succeeded) this.#dirty = true;
    }
  }

  #correction(key: string): IRequestOp | undefined {
    const leased = this.#mirror.entries.get(key)?.lease === this.#lease.id;
    const parsed = records.parseKey(key);
    if (parsed?.kind !== 'address') return leased ? undefined : put(key, JSON.stringify(this.#self), this.#lease.id);
    const current = this.address(parsed.tenant, parsed.ip);
    const wanted = this.#ownership.owned.get(key);
    if (!wanted) return current?.host === this.#self.id ? remove(key) : undefined;
    if (this.#ownership.isLost(wanted, current)) return undefined;
    return leased && current?.endpointId === wanted.endpointId ? undefined : this.#claim(wanted);
  }

  #rivalOf(addresses: readonly PublishedAddress[]): PublishedAddress | undefined {
    return addresses
      .map((wanted) => this.#ownership.rivalOf(wanted, this.address(wanted.tenant, wanted.ip)))
      .find(Boolean);
  }

  #claim(address: PublishedAddress): IRequestOp {
    return put(records.addressKey(address), records.encodeAddress(address), this.#lease.id);
  }

  #unchanged(key: string): ICompare {
    return hasRevision(key, this.#mirror.entries.get(key)?.revision ?? 0);
  }

  /** Whether or not the conditions hold, the cache is up to date afterwards. */
  #commit(compare: ICompare[], writes: IRequestOp[]): Promise<Outcome> {
    return this.reaching(async () => {
      const result = await this.#transactions.commit(compare, writes);
      await this.#mirror.reach(Number(result.revision));
      return result;
    });
  }

  #changed(key: string, entry: Entry | undefined, deleted: boolean): void {
    const parsed = records.parseKey(key);
    if (this.#ownership.owned.has(key) || key === records.hostKey(this.#self.id)) this.#dirty = true;
    /** A damaged value leaves the cache as it was. */
    const cache = <Value>(decode: (entry: Entry) => Value, store: (value: Value | undefined) => void): void => {
      let value: Value | undefined;
      try {
        value = entry && decode(entry);
      } catch (error) {
        this.log.error({ key }, `ignoring a damaged value in ${this.where}: ${messageOf(error)}`);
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
    this.closing.abort();
    this.#mirror.close();
    this.#members.close();
  }
}
