import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { messageOf } from '../../../src/common/errors.js';
import type { ApiObject, KubernetesApi } from '../../../src/common/kubernetes/api.js';
import { Mirror } from '../../../src/common/kubernetes/mirror.js';
import type { NamespaceRules, NetworkPolicySpec } from '../../../src/common/kubernetes/network-policy.js';
import { LIMITS } from '../../../src/common/limits.js';
import type { Namespaces } from '../store.js';
import { NAMESPACES_PATH, networkPoliciesPath } from './resources.js';

const READ_TIMEOUT_MS = 5000;
/** A namespace outlasts its last pod by this long, so that pods that come and go cause no listing. */
const LINGER_MS = 600_000;
const ISOLATES_ALL: NetworkPolicySpec = { policyTypes: ['Ingress', 'Egress'] };

/** One namespace's labels and NetworkPolicies. */
class Followed {
  readonly read: Promise<unknown>;
  usedAtMs = performance.now();
  readonly #namespace: Mirror<ApiObject>;
  readonly #policies: Mirror<ApiObject>;
  #rules: NamespaceRules | undefined;
  #isRead = false;

  constructor(
    api: Pick<KubernetesApi, 'send' | 'watch'>,
    readonly name: string,
    onChange: () => void,
    onFailure: (error: unknown) => void,
  ) {
    const changed = (item?: ApiObject, previous?: ApiObject): void => {
      const same =
        item &&
        previous &&
        isDeepStrictEqual([item.spec, item.metadata.labels], [previous.spec, previous.metadata.labels]);
      if (same || !this.#isRead) return;
      this.#rules = undefined;
      onChange();
    };
    const handlers = { onChange: changed, onFailure };
    const query = { fieldSelector: `metadata.name=${name}` };
    this.#namespace = new Mirror(api, { path: NAMESPACES_PATH, query, ...handlers });
    this.#policies = new Mirror(api, { path: networkPoliciesPath(name), ...handlers });
    this.read = Promise.all([this.#namespace.persist(), this.#policies.persist()]).then(() => {
      this.#isRead = true;
      onChange();
    });
  }

  get rules(): NamespaceRules | undefined {
    if (!this.#isRead) return undefined;
    this.#rules ??= {
      labels: this.#namespace.items.get(this.name)?.metadata.labels ?? {},
      policies: new Map(
        this.#isOverfull
          ? [['*', ISOLATES_ALL]]
          : [...this.#policies.items].map(([name, { spec }]) => [name, spec as NetworkPolicySpec]),
      ),
    };
    return this.#rules;
  }

  get fault(): string | undefined {
    const failure = this.#policies.failure ?? this.#namespace.failure;
    const meanwhile = this.#isRead ? 'those last read apply' : 'its pods cannot connect';
    if (failure) return `its NetworkPolicies cannot be read, so ${meanwhile}: ${messageOf(failure)}`;
    if (!this.#isOverfull) return undefined;
    return `it has more than ${LIMITS.policiesPerNamespace} NetworkPolicies, so all its pods are isolated`;
  }

  close(): void {
    this.#namespace.close();
    this.#policies.close();
  }

  get #isOverfull(): boolean {
    return this.#policies.items.size > LIMITS.policiesPerNamespace;
  }
}

/** Follows only the namespaces that it is asked about: those of this node's RDMA pods, and of the pods that they call. */
export class FollowedNamespaces implements Namespaces {
  readonly #followed = new Map<string, Followed>();
  readonly #api: Pick<KubernetesApi, 'send' | 'watch'>;
  readonly #log: Pick<Logger, 'debug'>;
  readonly #onChange: () => void;

  constructor(api: Pick<KubernetesApi, 'send' | 'watch'>, log: Pick<Logger, 'debug'>, onChange: () => void) {
    this.#api = api;
    this.#log = log;
    this.#onChange = onChange;
  }

  follows(name: string): boolean {
    return this.#followed.has(name);
  }

  rulesOf(name: string): NamespaceRules | undefined {
    return this.#follow(name).rules;
  }

  async read(name: string): Promise<void> {
    const followed = this.#follow(name);
    if (followed.rules || followed.fault) return;
    await Promise.race([followed.read, sleep(READ_TIMEOUT_MS, undefined, { ref: false })]);
  }

  faults(): Map<string, string> {
    return new Map([...this.#followed].flatMap(([name, { fault }]) => (fault ? [[name, fault]] : [])));
  }

  /** `inUse` holds the namespaces that have an RDMA pod on any node. */
  dropUnused(inUse: ReadonlySet<string | undefined>): void {
    for (const [name, followed] of this.#followed) {
      if (inUse.has(name)) followed.usedAtMs = performance.now();
      if (performance.now() - followed.usedAtMs < LINGER_MS) continue;
      followed.close();
      this.#followed.delete(name);
    }
  }

  close(): void {
    for (const followed of this.#followed.values()) followed.close();
  }

  #follow(name: string): Followed {
    const onFailure = (error: unknown): void =>
      this.#log.debug({ namespace: name }, `cannot follow the NetworkPolicies: ${messageOf(error)}`);
    const followed = this.#followed.get(name) ?? new Followed(this.#api, name, this.#onChange, onFailure);
    this.#followed.set(name, followed);
    return followed;
  }
}
