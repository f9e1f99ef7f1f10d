/** Who may talk to whom. `Policy.objection` answers that for every kind of traffic. */
import type { PodIdentity, Protocol } from '../../src/common/pod-identity.js';
import type { Store } from '../store/store.js';
import type { Endpoint } from './model.js';
import { admits, End, type Passage, passageOf } from './network-policy.js';

/** Tenants can edit policies and labels at will, so reviews take a bounded share of the event loop. */
const SHORTEST_REVIEW_PAUSE_MS = 20;
const REVIEW_PAUSE_FACTOR = 3;

/** The tenants that one names as its peers. Undefined if there is no such tenant. */
export type PeersOf = (tenant: string) => ReadonlySet<string> | undefined;

/** A tenant may talk to itself, and to another if each names the other. */
export function mayTalk(peersOf: PeersOf, one: string, other: string): boolean {
  if (one === other) return peersOf(one) !== undefined;
  return peersOf(one)?.has(other) === true && peersOf(other)?.has(one) === true;
}

/** One end of some traffic. Keep the same object for a connection's life: see `#podOf`. */
export interface Party {
  readonly tenant: string;
  readonly endpointId: string;
  readonly ip: string;
}

/** What an rdma_cm listener is to a NetworkPolicy. */
export interface Service {
  protocol: Protocol;
  port: number;
}

export interface Objection {
  /** `policy_unread` keeps new traffic from starting, but ends none. */
  reason: 'not_peers' | 'network_policy' | 'policy_unread';
  /** It may be shown inside a container, so it names no policy. */
  message: string;
}

export interface PolicyParts {
  store: Pick<Store, 'address' | 'namespaces'>;
  arePeers(one: string, other: string): boolean;
  localEndpoint(id: string): { pod?: PodIdentity | undefined } | undefined;
  /** Has everything that is connected ask again. */
  review(): void;
}

export function partyOf({ tenant, id }: { tenant: string; id: string }, ip: string): Party {
  return { tenant, endpointId: id, ip };
}

/** Whether it ends traffic that is under way. */
export function cuts(objection: Objection | undefined): objection is Objection {
  return objection !== undefined && objection.reason !== 'policy_unread';
}

export class Policy {
  /** NetworkPolicy applies, on top of `peers`. */
  readonly followsPods: boolean;
  readonly #parts: PolicyParts;
  readonly #lastPods = new WeakMap<Party, PodIdentity>();
  /** By pod, then address. A pod that changes is a new object, and so are its namespace's rules. */
  readonly #ends = new WeakMap<PodIdentity, Map<string, End>>();
  #isReviewDue = false;
  #nextReviewMs = 0;

  constructor(parts: PolicyParts, obeysNetworkPolicy: boolean) {
    this.#parts = parts;
    this.followsPods = obeysNetworkPolicy && parts.store.namespaces !== undefined;
  }

  /**
   * Why the two may not talk, if they may not. Traffic that names no `service` has neither a port nor a caller, so it
   * passes if some connection would, either way.
   */
  objection(from: Party, to: Party, service?: Service): Objection | undefined {
    if (!this.#parts.arePeers(from.tenant, to.tenant)) {
      return { reason: 'not_peers', message: `${from.tenant} and ${to.tenant} are no longer peers` };
    }
    if (!this.followsPods || from.endpointId === to.endpointId) return undefined;
    const passage = this.passage(from, to);
    if (!passage) {
      const message = `the router cannot read the NetworkPolicies of ${from.ip} and ${to.ip}: run "verbway doctor"`;
      return { reason: 'policy_unread', message };
    }
    const isAdmitted = service
      ? admits(passage, service.protocol, service.port)
      : passage.ports.length > 0 || Boolean(this.passage(to, from)?.ports.length);
    if (isAdmitted) return undefined;
    const traffic = service ? `${service.protocol} port ${service.port} from` : 'any connection between';
    const pair = `${traffic} ${from.ip} ${service ? 'to' : 'and'} ${to.ip}`;
    const message = `NetworkPolicy does not admit ${pair}; "verbway doctor ${from.ip} ${to.ip}" on the node names it`;
    return { reason: 'network_policy', message };
  }

  /** Whether no choice of addresses meets an objection: a direct channel could not tell them apart. */
  allowsAll(one: Endpoint, other: Endpoint): boolean {
    return one.addresses.every((from) =>
      other.addresses.every((to) => !this.objection(partyOf(one, from), partyOf(other, to))),
    );
  }

  /** Waits a few seconds at most for the policies that concern these. */
  async read(...parties: Party[]): Promise<void> {
    const pods = this.followsPods ? parties.flatMap((party) => this.#podOf(party) ?? []) : [];
    await Promise.all(pods.map(({ namespace }) => this.#parts.store.namespaces?.read(namespace)));
  }

  /** What NetworkPolicy admits from one to the other. Undefined until their policies have been read. */
  passage(from: Party, to: Party): Passage | undefined {
    const [caller, listener] = [this.#endOf(from), this.#endOf(to)];
    return caller && listener && passageOf(caller, listener);
  }

  /** A policy, or the labels of a pod or namespace, have changed. New traffic obeys at once. */
  changed(): void {
    if (!this.followsPods || this.#isReviewDue) return;
    this.#isReviewDue = true;
    setTimeout(() => this.#review(), Math.max(0, this.#nextReviewMs - performance.now())).unref();
  }

  #review(): void {
    const startedMs = performance.now();
    this.#isReviewDue = false;
    this.#parts.review();
    const endedMs = performance.now();
    this.#nextReviewMs = endedMs + Math.max(SHORTEST_REVIEW_PAUSE_MS, (endedMs - startedMs) * REVIEW_PAUSE_FACTOR);
  }

  /** While a party's router is away, its address is not published, and it counts as the pod that it last was. */
  #podOf(party: Party): PodIdentity | undefined {
    const { store, localEndpoint } = this.#parts;
    const published = store.address(party.tenant, party.ip);
    const present = localEndpoint(party.endpointId) ?? (published?.endpointId === party.endpointId && published);
    if (!present) return this.#lastPods.get(party);
    if (present.pod) this.#lastPods.set(party, present.pod);
    return present.pod;
  }

  #endOf(party: Party): End | undefined {
    const pod = this.#podOf(party);
    if (!pod) return new End(party.ip);
    const rules = this.#parts.store.namespaces?.rulesOf(pod.namespace);
    const known = this.#ends.get(pod)?.get(party.ip);
    if (!rules || known?.pod?.rules === rules) return rules && known;
    const end = new End(party.ip, { ...pod, rules });
    this.#ends.set(pod, (this.#ends.get(pod) ?? new Map()).set(party.ip, end));
    return end;
  }
}
