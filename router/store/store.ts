import type { NamespaceRules } from '../../src/common/kubernetes/network-policy.js';
import type { PodIdentity } from '../../src/common/pod-identity.js';
import type { TenantSpec } from '../../src/common/schemas.js';

export interface StoredTenant {
  /** As stored. Others write to a cluster's store too, so read it through `enforceableSpec`. */
  spec: TenantSpec;
  /** Opaque, and different after every change. It becomes the ETag, so it holds no quote or comma. */
  revision: string;
}

/** An overlay address of an endpoint on some host. Loopback is never published. */
export interface PublishedAddress {
  tenant: string;
  /** Canonical. */
  ip: string;
  endpointId: string;
  /** A `HostRecord`'s id. */
  host: string;
  /** Only the Kubernetes store shares it. */
  pod?: PodIdentity;
}

export interface HostRecord {
  id: string;
  version: string;
  backend: 'soft' | 'verbs';
  /** ISO 8601. It changes when the router restarts. */
  startedAt: string;
  /** Where other routers reach it. A router that stands alone has none. */
  address?: string;
  peerPort?: number;
  linkPort?: number;
  /** In PEM, from a router that has signed its own. */
  certificate?: string;
  /** It has stopped, and its processes wait for the next run. */
  restarting?: boolean;
}

export type StoreEvent =
  /** `deleted` only if the deletion itself was seen. A tenant that a listing lacks may be in another store, or lost. */
  | { kind: 'tenant'; name: string; deleted?: true }
  | { kind: 'address'; tenant: string; ip: string }
  | { kind: 'host'; id: string }
  /** A NetworkPolicy, or the labels of a namespace or pod. */
  | { kind: 'policy' }
  /** This router's lease ran out, or it has one again. */
  | { kind: 'lease'; held: boolean };

export interface StoreHealth {
  reachable: boolean;
  /** Why not. */
  detail?: string;
}

/** The revision that a write expects to replace: `null` for "must not exist", `undefined` for any. */
export type ExpectedRevision = string | null | undefined;

/** What a lookup has missed: one tenant, or whatever `isOver` looks for. */
export type Lack = { tenant: string } | { isOver(): boolean };

/** Kubernetes' namespaces. Each is followed from the first question about it. */
export interface Namespaces {
  /** Undefined until it has been read, which a `policy` event tells. */
  rulesOf(name: string): NamespaceRules | undefined;
  /** Waits a few seconds at most for that. */
  read(name: string): Promise<void>;
  /** By namespace. */
  faults(): ReadonlyMap<string, string>;
}

/**
 * What routers share. Reads come from a cache, which keeps its last contents through an outage. A write is in the
 * cache, and watchers have been told, by the time it resolves. Writes reject with a `VerbwayError`:
 * `precondition-failed`, `address-in-use`, `unavailable` or `storage-failed`.
 */
export interface Store {
  readonly kind: 'file' | 'etcd' | 'kubernetes';
  readonly namespaces?: Namespaces;

  /** Connects ahead of `open`, and changes nothing. It never rejects. */
  warmUp?(): Promise<void>;
  /** Fills the cache and publishes this host. The addresses of its previous run stay until they are withdrawn. */
  open(self: HostRecord): Promise<void>;
  /**
   * Withdraws this host and its addresses, unless the next run is expected. They then stay for `staySeconds`, or with
   * zero for what is left of the lease.
   */
  close(staySeconds?: number): Promise<void>;
  health(): StoreHealth;
  /** Events name what changed, after the cache has. Returns the function that stops watching. */
  watch(listener: (event: StoreEvent) => void): () => void;

  tenants(): ReadonlyMap<string, StoredTenant>;
  /** On Kubernetes, the tenant goes with `namespace`. */
  putTenant(name: string, spec: TenantSpec, expected?: ExpectedRevision, namespace?: string): Promise<StoredTenant>;
  /** Deletes a tenant that should have gone with a namespace, and has not yet. */
  dropOrphan?(name: string): Promise<void>;
  /** False if there was no such tenant. */
  deleteTenant(name: string, expected?: string): Promise<boolean>;

  address(tenant: string, ip: string): PublishedAddress | undefined;
  /** Of one tenant, or of all. */
  addresses(tenant?: string): Iterable<PublishedAddress>;
  /** Claims all or none, under this host's lease. The store publishes them again if the lease is lost. */
  publish(addresses: readonly PublishedAddress[]): Promise<void>;
  /** Leaves alone an address that another endpoint has since claimed. In an outage it is withdrawn later. */
  withdraw(addresses: readonly PublishedAddress[]): Promise<void>;

  hosts(): ReadonlyMap<string, HostRecord>;

  /**
   * Brings the cache up to date with every write that finished, on any host, before the call. It is called when a
   * lookup misses, so calls should share a round trip. In an outage it resolves within a second or so, changing nothing.
   * Whatever a tenant can cause names its `lack`, and the store may then do only as much as that takes.
   */
  refresh(lack?: Lack): Promise<void>;
}
