/** The part of `verbway doctor` that only the router can see. */

import { access, constants, readdir, readFile, stat, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { isLoopback } from '../../src/common/addresses.js';
import { messageOf } from '../../src/common/errors.js';
import { fault, ok, warning } from '../../src/common/findings.js';
import type { Finding, HostView } from '../../src/common/report-schemas.js';
import { mapInSlices } from '../../src/common/slices.js';
import { allowsAddress } from '../../src/common/tenant.js';
import { formatSize } from '../../src/common/units.js';
import { VERSION } from '../../src/common/version.js';
import { RENUMBERING_CURE } from '../registry/duplicates.js';
import type { Attachment, Endpoint, Tenant } from '../registry/registry.js';
import { RESOURCES } from '../sessions/resources.js';
import { readAgentFindings } from './agent.js';
import { type CertificateState, readCertificates } from './certificates.js';
import { checkGuarantees, outletOf } from './guarantees.js';
import { checkLink, checkLinksInUse, describePeers } from './link-health.js';
import { checkNamespaces } from './network-policy.js';
import type { ObservedParts } from './parts.js';
import { checkSettings, checkStoreAccess } from './set-up.js';
import { askAllHosts } from './status.js';

const DAY_MS = 86_400_000;
const RENEWAL_DAYS = 14;
const NEARLY_FULL = 0.9;
const LOW_DISK_BYTES = 2 ** 20;

function checkCertificate({ use, path, expires, error }: CertificateState): Finding {
  const subject = `${use} certificate`;
  const renew = `replace ${path}; the router picks it up without a restart`;
  if (!expires) return fault(subject, `${path} cannot be read: ${error}`, renew);
  const days = Math.floor((expires.getTime() - Date.now()) / DAY_MS);
  if (days < 0) return fault(subject, `expired on ${expires.toISOString()}`, renew);
  return days < RENEWAL_DAYS
    ? warning(subject, `expires in ${days} days`, renew)
    : ok(subject, `valid for ${days} days`);
}

export function checkHost({ cluster }: ObservedParts, { id, version, address, error, status }: HostView): Finding {
  const subject = `peer ${id}`;
  if (!status) {
    const fix = `check that it runs, that ${address ?? 'it'} admits the routers' ports, and that each has its own certificate from one authority`;
    return fault(subject, `does not answer: ${error}`, fix);
  }
  if (status.draining) return warning(subject, 'is draining', 'restart it, or run "verbway drain --cancel" there');
  const [ours, theirs] = [cluster?.revocations() ?? 0, status.revocations ?? 0];
  if (ours !== theirs) {
    const detail = `knows of ${theirs} withdrawn certificates, this router of ${ours}`;
    return warning(subject, detail, 'copy the latest ca.crl into the --tls-dir of both');
  }
  if (version !== VERSION) return warning(subject, `runs ${version}, this router ${VERSION}`, 'finish the upgrade');
  return ok(subject, `answers, version ${version}`);
}

async function checkPeers(parts: ObservedParts): Promise<Finding[]> {
  const others = (await askAllHosts(parts)).filter(({ id }) => id !== parts.config.hostId);
  const inUse = new Map((await describePeers(parts)).map((peer) => [peer.host, checkLinksInUse(peer)]));
  return others.flatMap((host) => {
    const tried = [checkHost(parts, host), ...checkLink(parts, host.link ?? [])];
    return tried.some(({ outcome }) => outcome === 'fault') ? tried : [...tried, ...(inUse.get(host.id) ?? [])];
  });
}

async function checkDisk(subject: string, path: string): Promise<Finding> {
  try {
    await access(path, constants.W_OK);
    const { bavail, bsize } = await statfs(path);
    if (bavail * bsize >= LOW_DISK_BYTES) return ok(subject, `${path}, ${formatSize(bavail * bsize)} free`);
    return fault(subject, `${path} has only ${formatSize(bavail * bsize)} free`, 'free some space: changes will fail');
  } catch (error) {
    return fault(subject, messageOf(error), `make ${path} writable for the router's user`);
  }
}

async function checkDescriptors(): Promise<Finding> {
  const limit = Number(/^Max open files\s+(\d+)/m.exec(await readFile('/proc/self/limits', 'utf8'))?.[1] ?? Infinity);
  const open = (await readdir('/proc/self/fd')).length;
  const detail = `${open} of ${limit} open`;
  if (open < limit * NEARLY_FULL) return ok('descriptors', detail);
  return warning('descriptors', detail, 'raise LimitNOFILE or "ulimit -n" for the router');
}

function checkQuotas({ control }: ObservedParts, tenant: string): Finding[] {
  const [used, limits] = [control.usage(tenant), control.limits(tenant)];
  return RESOURCES.filter((resource) => used[resource] > 0 && used[resource] >= limits[resource] * NEARLY_FULL).map(
    (resource) =>
      warning(
        `tenant ${tenant}`,
        `uses ${used[resource]} of its ${limits[resource]} ${resource}`,
        `free some, or raise the quota: see "verbway tenant set --help"`,
      ),
  );
}

async function checkTenants(parts: ObservedParts): Promise<Finding[]> {
  const { tenants } = parts.registry;
  const invalid = [...tenants.faults()].map(([name, reason]) =>
    fault(
      `tenant ${name}`,
      `its stored settings are invalid, and the strictest apply in their place: ${reason}`,
      'correct them in the store',
    ),
  );
  const checkPeering = ({ name, settings }: Tenant): Finding[] =>
    [...settings.peers]
      .filter((peer) => !tenants.mayTalk(name, peer))
      .map((peer) =>
        warning(
          `tenant ${name}`,
          `names ${peer} as a peer, which ${tenants.get(peer) ? 'does not name it back' : 'does not exist'}`,
          `verbway tenant set ${peer} --add-peer ${name}`,
        ),
      );
  const each = await mapInSlices(tenants.list(), (tenant) => [
    ...checkPeering(tenant),
    ...checkQuotas(parts, tenant.name),
  ]);
  return [...invalid, ...each.flat()];
}

export function checkStore({ store }: ObservedParts): Finding {
  const { reachable, detail } = store.health();
  if (reachable) return ok('store', `${store.kind}, ${store.tenants().size} tenants`);
  const fix = 'start it or mend the route to it; established traffic goes on, but nothing new can be published';
  return fault('store', `${store.kind} does not answer: ${detail}`, fix);
}

export async function checkRouter(parts: ObservedParts): Promise<Finding[]> {
  const { config, control, registry } = parts;
  const isOverdue = ({ endpoint, createdAt }: Attachment): boolean =>
    !endpoint && Date.now() - Date.parse(createdAt) > config.pendingTimeout * 1000;
  const overdue = registry.attachments().filter(isOverdue).length;
  const names = new Set(registry.endpoints().map(({ tenant }) => tenant));
  const present = registry.tenants.list().filter(({ name }) => names.has(name));
  return [
    control.isDraining()
      ? fault('router', 'is draining, so it refuses new clients', 'restart it, or run "verbway drain --cancel"')
      : ok('router', `${config.hostId}, version ${VERSION}, ${config.backend} backend`),
    await checkDisk('state directory', config.stateDir),
    await checkDisk('run directory', config.runDir),
    await checkDescriptors(),
    checkStore(parts),
    ...(await checkStoreAccess(config)),
    ...checkSettings(config),
    ...(await readCertificates(config)).map(checkCertificate),
    ...(await checkPeers(parts)),
    ...(await checkTenants(parts)),
    ...checkGuarantees(present, await outletOf(config.advertise)),
    ...checkNamespaces(parts),
    ...(await readAgentFindings(config.runDir)),
    ...(overdue > 0
      ? [warning('attachments', `${overdue} still wait for addresses`, 'see the log of the agent or container hook')]
      : []),
  ];
}

/** Viewers see this, so it does not name the attachment's directory. */
async function checkWiring({ createdAt, directory, socket }: Attachment, { deviceName }: Endpoint): Promise<Finding> {
  const subject = `attachment made at ${createdAt}`;
  const fix = `something else changed the router's run directory: restart the router, then the container`;
  if (!(await stat(socket).catch(() => undefined))?.isSocket()) return fault(subject, 'its socket is missing', fix);
  const sysfs = await stat(join(directory, 'sys/class/infiniband', deviceName)).catch(() => undefined);
  return sysfs ? ok(subject, 'has its socket and sysfs tree') : fault(subject, 'its sysfs tree is missing', fix);
}

export function checkFaults({ control }: ObservedParts, { id }: Endpoint): Finding[] {
  const { portDown, delayMicroseconds, datagramLoss } = control.faults(id);
  const [subject, fix] = [`endpoint ${id}`, `verbway fault clear ${id}`];
  return [
    ...(portDown ? [fault(subject, 'its port was taken down by fault injection', fix)] : []),
    ...(delayMicroseconds > 0 ? [warning(subject, `has an injected delay of ${delayMicroseconds} µs`, fix)] : []),
    ...(datagramLoss > 0 ? [warning(subject, `loses ${datagramLoss * 100}% of its datagrams on purpose`, fix)] : []),
  ];
}

function checkAddress({ store, registry }: ObservedParts, { id, tenant }: Endpoint, ip: string): Finding {
  const subject = `address ${ip}`;
  const owner = store.address(tenant, ip);
  const settings = registry.tenant(tenant)?.settings;
  if (isLoopback(ip)) return ok(subject, 'reaches this endpoint only');
  if (settings && !allowsAddress(settings, ip)) {
    return fault(subject, `lies outside the cidrs of ${tenant}`, 'widen the cidrs, or use another address');
  }
  if (registry.duplicates.of(tenant, ip).length > 0) {
    return warning(
      subject,
      `several containers of ${tenant} have it, so it does not work between hosts`,
      RENUMBERING_CURE,
    );
  }
  if (owner?.endpointId === id) return ok(subject, `is published in tenant ${tenant}`);
  if (!owner) return fault(subject, 'is not published', 'check the store with "verbway doctor"');
  return fault(subject, `now belongs to ${owner.endpointId} on ${owner.host}`, 'delete one of the two endpoints');
}

export async function checkEndpoint(parts: ObservedParts, endpoint: Endpoint, withQuotas = true): Promise<Finding[]> {
  const { id, tenant, deviceName, dataPath, memory } = endpoint;
  const subject = `endpoint ${id}`;
  const attachments = parts.registry.attachments(endpoint);
  const [refusal] = parts.control.refusals(id);
  return [
    ok(subject, `${deviceName} in tenant ${tenant}, ${dataPath} path, ${memory} memory`),
    ...endpoint.addresses.map((ip) => checkAddress(parts, endpoint, ip)),
    ...(await Promise.all(attachments.map((attachment) => checkWiring(attachment, endpoint)))),
    ...(attachments.length === 0
      ? [warning(subject, 'no container is attached', 'start one with its device from "verbway cdi list"')]
      : []),
    ...checkFaults(parts, endpoint),
    ...(withQuotas ? checkQuotas(parts, tenant) : []),
    ...(refusal
      ? [warning(subject, `last refusal: ${refusal.command}: ${refusal.message}`, `verbway endpoint refusals ${id}`)]
      : []),
  ];
}

/** All that a tenant's own token may be told. */
export async function checkTenant(parts: ObservedParts, name: string): Promise<Finding[]> {
  const endpoints = parts.registry.endpoints(parts.registry.tenants.require(name).name);
  const findings = [
    ok(`tenant ${name}`, `has ${endpoints.length} endpoints on this router`),
    ...checkQuotas(parts, name),
  ];
  for (const endpoint of endpoints) {
    findings.push(...(await checkEndpoint(parts, endpoint, false)));
    await nextTurn();
  }
  return findings;
}
