/** Turns the address vector that a program gives into an address for the engine. */
import { gidOf, gidTableOf, ipOfGid, isIpv6, isLoopback } from '../../src/common/addresses.js';
import { type Address, endpointKey } from '../engine/addon.js';
import type { AddressVector } from '../protocol/commands/verbs.js';
import { Refusal } from '../protocol/refusal.js';
import { sourceAddressFor, type Target, Unreachable } from '../registry/registry.js';
import type { Client } from '../sessions/client.js';
import { checkPort } from './limits.js';

/** The engine's connections to other hosts. */
export interface Links {
  idOf(tenant: string, target: { host: string; tenant: string }): number;
  /** `idOf`, after a bounded wait for the first connection. */
  open(tenant: string, target: { host: string; tenant: string }): Promise<number>;
}

/** For a QP on the NIC path, whose packets never reach the engine. */
export const NO_LINKS: Links = { idOf: () => 0, open: async () => 0 };

export interface Path {
  address: Address;
  /** None for a multicast group. */
  target?: Target;
}

/** IPv6 multicast, or IPv4 multicast in its mapped form. */
export function isMulticastGid(gid: Uint8Array): boolean {
  return gid[0] === 0xff || ((gid[12] ?? 0) >> 4 === 0xe && !isIpv6(ipOfGid(gid)));
}

function sourceOf(client: Client, { isGlobal, portNum, sgidIndex }: AddressVector, destination: string): string {
  if (!isGlobal) {
    const message =
      'no GRH given, and this RoCE port has no LIDs; pass a GID index ' +
      '(such as -g 0 or -x 0), or set ah_attr.is_global and grh.dgid';
    throw new Refusal('EINVAL', 'no_grh', message);
  }
  checkPort(portNum);
  const table = gidTableOf(client.endpoint.addresses);
  const chosen = table[sgidIndex];
  if (chosen === undefined) {
    throw new Refusal('EINVAL', 'bad_gid_index', `GID index ${sgidIndex} is empty; use 0 to ${table.length - 1}`);
  }
  const fits = isIpv6(chosen) === isIpv6(destination) && !isLoopback(chosen);
  return fits ? chosen : sourceAddressFor(client.endpoint, destination);
}

/** `fresh` asks the store before it gives up. */
type Knowledge = 'fresh' | 'cached';

async function resolve(client: Client, destination: string, source: string, knowledge: Knowledge): Promise<Target> {
  const { registry } = client.parts;
  try {
    return await (knowledge === 'fresh' ? registry : registry.resolver).resolve(client.endpoint, destination, source);
  } catch (error) {
    throw error instanceof Unreachable ? new Refusal('EHOSTUNREACH', error.reason, error.message) : error;
  }
}

export function checkSamePath({ endpoint, parts }: Client, target: Target): void {
  const theirs =
    target.local?.dataPath ??
    parts.registry.tenant(target.tenant)?.settings.dataPath ??
    (parts.store.hosts().get(target.host)?.backend === 'verbs' ? 'nic' : 'soft');
  if (theirs === endpoint.dataPath) return;
  const message =
    `${target.ip} is on the ${theirs} data path and this endpoint on the ${endpoint.dataPath} one; ` +
    'set the same dataPath for both tenants, or run both routers with the same --backend';
  throw new Refusal('EHOSTUNREACH', 'other_data_path', message);
}

export async function findPath(
  client: Client,
  vector: AddressVector,
  links: Links | undefined,
  knowledge: Knowledge = 'fresh',
): Promise<Path> {
  const destination = ipOfGid(vector.dgid);
  const source = sourceOf(client, vector, destination);
  const { dgid: destinationGid, trafficClass, hopLimit } = vector;
  const flowLabel = vector.flowLabel & 0xfffff;
  const header = { destinationGid, flowLabel, trafficClass, hopLimit };
  if (isMulticastGid(vector.dgid)) return { address: { ...header, endpoint: 0n, sourceGid: gidOf(source) } };

  const target = await resolve(client, destination, source, knowledge);
  const link = target.local ? 0 : await links?.open(client.tenant, target);
  // Policy may have changed while the link was being opened.
  if (link === undefined || !client.parts.registry.mayTalk(client.tenant, target.tenant)) {
    throw new Refusal('EHOSTUNREACH', 'unknown_address', `${destination} can no longer be reached`);
  }
  const address = { ...header, endpoint: endpointKey(target.endpointId), link, sourceGid: gidOf(target.sourceIp) };
  return { address, target };
}
