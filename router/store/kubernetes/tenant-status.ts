/** The `status` of Tenant resources, which is for people and their tools: no router reads it. */
import { isDeepStrictEqual } from 'node:util';
import { type ApiObject, hasStatus, type KubernetesApi } from '../../../src/common/kubernetes/api.js';
import { enforceableSpec } from '../../../src/common/stored-tenant.js';
import type { PublishedAddress } from '../store.js';
import { TENANTS_PATH } from './resources.js';

interface Condition {
  type: 'Ready' | 'Peered';
  status: 'True' | 'False';
  reason: string;
  message: string;
  observedGeneration: number;
  lastTransitionTime: string;
}

interface TenantStatus {
  observedGeneration: number;
  endpoints: number;
  nodes: number;
  conditions: Condition[];
}

type Usage = Pick<TenantStatus, 'endpoints' | 'nodes'>;
type Tenant = ApiObject & { status?: TenantStatus };
type Enforced = ReturnType<typeof enforceableSpec>;

function usageByTenant(addresses: Iterable<PublishedAddress>): Map<string, Usage> {
  const hostsByEndpoint = new Map<string, Map<string, string>>();
  for (const { tenant, endpointId, host } of addresses) {
    hostsByEndpoint.set(tenant, (hostsByEndpoint.get(tenant) ?? new Map()).set(endpointId, host));
  }
  return new Map(
    [...hostsByEndpoint].map(([tenant, hosts]) => [
      tenant,
      { endpoints: hosts.size, nodes: new Set(hosts.values()).size },
    ]),
  );
}

function statusOf(tenant: Tenant, specOf: (name: string) => Enforced | undefined, usage: Usage): TenantStatus {
  const { name, generation: observedGeneration = 0 } = tenant.metadata;
  const condition = (type: Condition['type'], holds: boolean, reason: string, message = ''): Condition => {
    const status = holds ? 'True' : 'False';
    const unchanged = tenant.status?.conditions?.find((other) => other.type === type && other.status === status);
    const lastTransitionTime = unchanged?.lastTransitionTime ?? new Date().toISOString().replace(/\.\d+/, '');
    return { type, status, reason, message, observedGeneration, lastTransitionTime };
  };
  const { spec, fault } = specOf(name) as Enforced;
  const silent = (spec.peers ?? []).filter((peer) => !specOf(peer)?.spec.peers?.includes(name));
  const conditions = [
    fault === undefined
      ? condition('Ready', true, 'Accepted')
      : condition('Ready', false, 'InvalidSpec', `the strictest values apply in place of invalid ones: ${fault}`),
    silent.length === 0
      ? condition('Peered', true, 'PeersAgree')
      : condition('Peered', false, 'PeerDoesNotAgree', `${name} is not named back by ${silent.join(', ')}`),
  ];
  return { observedGeneration, endpoints: usage.endpoints, nodes: usage.nodes, conditions };
}

/** Writes the statuses that are out of date, one at a time. */
export class TenantStatuses {
  readonly #api: Pick<KubernetesApi, 'mergePatch'>;
  readonly #tenants: ReadonlyMap<string, Tenant>;
  readonly #enforced = new WeakMap<Tenant, Enforced>();
  #usage = new Map<string, Usage>();

  constructor(api: Pick<KubernetesApi, 'mergePatch'>, tenants: ReadonlyMap<string, ApiObject>) {
    this.#api = api;
    this.#tenants = tenants;
  }

  /** The counts change only here, so that pods that come and go cause no more writes than the caller allows. */
  count(addresses: Iterable<PublishedAddress>): void {
    this.#usage = usageByTenant(addresses);
  }

  async write(): Promise<void> {
    for (const [name, tenant] of this.#tenants) {
      const usage = this.#usage.get(name) ?? { endpoints: 0, nodes: 0 };
      const status = statusOf(tenant, (other) => this.#specOf(other), usage);
      if (isDeepStrictEqual(status, tenant.status)) continue;
      await this.#api.mergePatch(`${TENANTS_PATH}/${name}/status`, { status }).catch((error: unknown) => {
        const wasDeleted = hasStatus(error, 404) && !this.#tenants.has(name);
        if (!wasDeleted) throw error;
      });
    }
  }

  #specOf(name: string): Enforced | undefined {
    const tenant = this.#tenants.get(name);
    if (tenant && !this.#enforced.has(tenant)) this.#enforced.set(tenant, enforceableSpec(tenant.spec ?? {}));
    return tenant && this.#enforced.get(tenant);
  }
}
