/** Answers "why can't A reach B?" for an operator, who may be told more than a container is, or for A's tenant. */
import { isIP } from 'node:net';
import { canonicalIp, isLoopback } from '../../src/common/addresses.js';
import { invalidField, quote, VerbwayError } from '../../src/common/errors.js';
import { fault, ok } from '../../src/common/findings.js';
import type { Finding } from '../../src/common/report-schemas.js';
import { RENUMBERING_CURE } from '../registry/duplicates.js';
import { sourceAddressFor } from '../registry/registry.js';
import type { PublishedAddress } from '../store/store.js';
import { checkFaults, checkHost, checkStore } from './checks.js';
import { checkLink, describePeers, tryLink } from './link-health.js';
import { checkNetworkPolicy } from './network-policy.js';
import type { ObservedParts } from './parts.js';
import { askHost } from './status.js';

/** Reads an endpoint's id or name, `TENANT/IP` or a bare IP, and gives every address that it could mean. */
function lookUp({ registry, store }: ObservedParts, reference: string, field: string): PublishedAddress[] {
  const local = registry.findEndpoint(reference);
  if (local) return local.addresses.map((ip) => ({ tenant: local.tenant, ip, endpointId: local.id, host: local.host }));
  const [, tenant, address = ''] = /^(?:([^/]*)\/)?(.*)$/s.exec(reference) ?? [];
  if (tenant === undefined && isIP(address) === 0) {
    return [...store.addresses()].filter(({ endpointId }) => endpointId === reference);
  }
  const ip = canonicalIp(address, field);
  return [...store.addresses()].filter((known) => known.ip === ip && (tenant ?? known.tenant) === known.tenant);
}

function findSource(parts: ObservedParts, reference: string, asker: string | undefined): PublishedAddress {
  const [source, ...others] = lookUp(parts, reference, 'from').filter(({ tenant }) => tenant === (asker ?? tenant));
  if (!source) throw new VerbwayError('not-found', `from: no endpoint is ${quote(reference)}`, { field: 'from' });
  if (others.every(({ endpointId }) => endpointId === source.endpointId)) return source;
  throw invalidField('from', `several tenants use ${reference}: write it like ${source.tenant}/${source.ip}`);
}

function checkPolicy({ registry }: ObservedParts, from: string, to: string): Finding {
  if (from === to) return ok('policy', `both are in tenant ${from}`);
  const silent = [
    [from, to],
    [to, from],
  ].filter(([tenant = '', peer = '']) => !registry.tenant(tenant)?.settings.peers.has(peer));
  if (silent.length === 0) return ok('policy', `${from} and ${to} name each other as peers`);
  return fault(
    'policy',
    silent.map(([tenant, peer]) => `tenant ${tenant} does not name ${peer} as a peer`).join(', and '),
    silent.map(([tenant, peer]) => `verbway tenant set ${tenant} --add-peer ${peer}`).join('; '),
  );
}

function checkResolution(parts: ObservedParts, subject: string, tenant: string, wanted: PublishedAddress): Finding {
  const { ip, endpointId } = wanted;
  if (isLoopback(ip)) return fault(subject, `${endpointId} has only loopback`, 'give it an address with --ip');
  const candidates = parts.registry.resolver.candidates(tenant, ip);
  const rivals = candidates.filter((candidate) => candidate.endpointId !== endpointId);
  if (rivals.length > 0) {
    const owners = rivals.map((rival) => `${rival.endpointId} of tenant ${rival.tenant}`).join(' and ');
    const meaning = candidates.length > 1 ? `is ambiguous: it also means ${owners}` : `means ${owners}`;
    const fix = rivals.some((rival) => rival.tenant === wanted.tenant)
      ? RENUMBERING_CURE
      : 'give one of them another address';
    return fault(subject, `in tenant ${tenant}, ${ip} ${meaning}`, fix);
  }
  if (candidates.length === 1) return ok(subject, `in tenant ${tenant}, ${ip} means ${endpointId}`);
  return fault(subject, `${ip} is unpublished or outside its tenant's cidrs`, `verbway doctor ${endpointId}`);
}

function checkDataPaths({ registry }: ObservedParts, ends: PublishedAddress[]): Finding {
  const [first, second] = ends.map(
    ({ endpointId, tenant }) =>
      registry.endpoint(endpointId)?.dataPath ?? registry.tenant(tenant)?.settings.dataPath ?? 'soft',
  );
  if (first === second) return ok('data path', `both use the ${first} path`);
  return fault('data path', `one uses the ${first} path, the other the ${second}`, 'give both tenants one dataPath');
}

async function checkLocation(parts: ObservedParts, { endpointId, host }: PublishedAddress): Promise<Finding[]> {
  const local = parts.registry.endpoint(endpointId);
  if (local) return checkFaults(parts, local);
  const record = parts.store.hosts().get(host);
  return [
    record ? checkHost(parts, await askHost(parts, record)) : fault(`peer ${host}`, 'has left the cluster', 'start it'),
  ];
}

/** It names nothing of another tenant's or of the routers', and makes them send nothing. */
async function checkForTenant(
  parts: ObservedParts,
  source: PublishedAddress,
  target: PublishedAddress,
): Promise<Finding[]> {
  const { registry } = parts;
  const own = [source, target].filter(({ tenant }) => tenant === source.tenant);
  await registry.policy.read(source, target);
  const objection = registry.policy.objection(source, target);
  const back = checkResolution(parts, 'return address', target.tenant, source);
  const unnamed = { ...back, detail: `tenant ${target.tenant} cannot answer ${source.ip}` };
  const hosts = new Set([source.host, target.host]);
  const isDown = (await describePeers(parts)).some(({ host, state }) => hosts.has(host) && state === 'down');
  return [
    ...(objection ? [fault('NetworkPolicy', objection.message, "add a rule that admits the program's port")] : []),
    checkResolution(parts, 'address', source.tenant, target),
    own.includes(target) || back.outcome === 'ok' ? back : unnamed,
    checkDataPaths(parts, [source, target]),
    ...own
      .flatMap(({ endpointId }) => registry.endpoint(endpointId) ?? [])
      .flatMap((local) => checkFaults(parts, local)),
    ...(isDown && hosts.size > 1 ? [fault('link', 'a link to one of their hosts is down', 'tell the operator')] : []),
  ];
}

/** `asker` is the tenant to which the caller is limited. It sees only the addresses that its programs can resolve. */
export async function checkReachability(
  parts: ObservedParts,
  from: string,
  to: string,
  asker?: string,
): Promise<Finding[]> {
  const { registry, store } = parts;
  await store.refresh(asker === undefined ? undefined : { tenant: asker });
  let source = findSource(parts, from, asker);
  const targets = lookUp(parts, to, 'to').filter(
    ({ tenant }) => asker === undefined || registry.mayTalk(asker, tenant),
  );
  const target =
    targets.find(({ tenant }) => tenant === source.tenant) ??
    targets.find(({ tenant }) => registry.mayTalk(source.tenant, tenant)) ??
    targets[0];
  const outage = store.health().reachable || asker !== undefined ? [] : [checkStore(parts)];
  if (!target) {
    const fix = 'start its container first; "verbway endpoint list" on its host shows the addresses in use';
    const among = asker === undefined ? 'on any host' : `of tenant ${asker} or its peers`;
    return [...outage, fault('target', `no endpoint ${among} is ${quote(to)}`, fix)];
  }
  const local = registry.findEndpoint(from);
  if (local?.id === source.endpointId) source = { ...source, ip: sourceAddressFor(local, target.ip) };
  const found = ok('target', `${target.ip} is ${target.endpointId} of tenant ${target.tenant}, on ${target.host}`);
  if (asker !== undefined) return [found, ...(await checkForTenant(parts, source, target))];
  if (target.endpointId === source.endpointId) return [found, ...(await checkLocation(parts, source))];
  const policy = checkPolicy(parts, source.tenant, target.tenant);
  if (policy.outcome !== 'ok') return [...outage, found, policy];
  const locations = (await Promise.all([source, target].map((end) => checkLocation(parts, end)))).flat();
  const bothAnswer = !locations.some(({ subject, outcome }) => outcome === 'fault' && subject.startsWith('peer '));
  const trials = bothAnswer && source.host !== target.host ? await tryLink(parts, source.host, target.host) : [];
  return [
    ...outage,
    found,
    policy,
    ...(await checkNetworkPolicy(parts, source, target)),
    checkResolution(parts, 'address', source.tenant, target),
    checkResolution(parts, 'return address', target.tenant, source),
    checkDataPaths(parts, [source, target]),
    ...locations,
    ...checkLink(parts, trials),
  ];
}
