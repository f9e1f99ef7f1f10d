/** What a tenant has on each host, which is what deleting it would take away. */
import { Type } from 'typebox';
import { messageOf } from '../../src/common/errors.js';
import { Holdings, Name, type TenantHostView } from '../../src/common/schemas.js';
import { peerMethod } from '../cluster/peers.js';
import type { ObservedParts } from './parts.js';

type Sources = Pick<ObservedParts, 'config' | 'store' | 'registry' | 'control' | 'peers'>;

const GET_HOLDINGS = peerMethod('tenant.holdings', Type.Object({ tenant: Name }), Holdings);

function localHoldings({ registry, control }: Sources, tenant: string): Holdings {
  const endpoints = registry.endpoints(tenant);
  return {
    endpoints: endpoints.length,
    attachments: endpoints.flatMap((endpoint) => registry.attachments(endpoint)).length,
    qps: registry.tenant(tenant) ? control.usage(tenant).qps : 0,
  };
}

export function answerHoldingsRequests(sources: Sources): void {
  sources.peers.handle(GET_HOLDINGS, ({ tenant }) => localHoldings(sources, tenant));
}

/** The hosts where the tenant has an endpoint, and those that did not say. */
export async function hostsOfTenant(sources: Sources, tenant: string): Promise<TenantHostView[]> {
  const { config, store, peers } = sources;
  const ask = async (host: string): Promise<TenantHostView> => {
    if (host === config.hostId) return { host, holds: localHoldings(sources, tenant) };
    try {
      return { host, holds: await peers.request(host, GET_HOLDINGS, { tenant }) };
    } catch (error) {
      return { host, error: messageOf(error) };
    }
  };
  const hosts = [...new Set([config.hostId, ...store.hosts().keys()])].sort();
  return (await Promise.all(hosts.map(ask))).filter(({ holds }) => holds?.endpoints !== 0);
}
