import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import { invalidField, quote } from './errors.js';

export const LOOPBACK_ADDRESS = '127.0.0.1';
const IPV4_MAPPED_PREFIX = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff];

/** The one spelling of an address that is stored and compared. An IPv4-mapped address becomes IPv4. */
export function canonicalIp(text: string, field = 'address'): string {
  // ipaddr.js alone would read 010.0.0.1 as octal, and accept a zone.
  if (isIP(text) === 0 || text.includes('%'))
    throw invalidField(field, `${quote(text)} is not an IPv4 or IPv6 address`);
  return text.includes(':') ? ipaddr.process(text).toString() : text;
}

export function isLoopback(canonical: string): boolean {
  return canonical.startsWith('127.') || canonical === '::1';
}

export function isIpv6(canonical: string): boolean {
  return canonical.includes(':');
}

/** An address that an endpoint may own. */
export function unicastIp(text: string, field: string): string {
  const ip = canonicalIp(text, field);
  const range = ipaddr.parse(ip).range();
  if (range === 'unspecified' || range === 'multicast' || range === 'broadcast') {
    throw invalidField(field, `${ip} is ${range}, not the address of one endpoint`);
  }
  return ip;
}

/** The 16 bytes of a RoCE v2 GID. */
export function gidOf(canonical: string): Uint8Array {
  // IPv4 skips the parser, which is slow enough to show when connections are set up in bulk.
  if (!isIpv6(canonical)) return new Uint8Array([...IPV4_MAPPED_PREFIX, ...canonical.split('.').map(Number)]);
  return Uint8Array.from(ipaddr.IPv6.parse(canonical).toByteArray());
}

export function ipOfGid(gid: Uint8Array): string {
  const isIpv4 = IPV4_MAPPED_PREFIX.every((byte, index) => gid[index] === byte);
  return isIpv4 ? gid.subarray(IPV4_MAPPED_PREFIX.length).join('.') : ipaddr.fromByteArray([...gid]).toString();
}

interface HasGids {
  readonly addresses: readonly string[];
  readonly gidOrder?: readonly string[] | undefined;
}

/** Addresses by GID index. Indexes 0 to 3 all hold the primary, because scripts pin 0, 1 or 3. */
export function gidTableOf({ addresses, gidOrder = addresses }: HasGids): string[] {
  const [primary = LOOPBACK_ADDRESS, ...further] = gidOrder;
  return [primary, primary, primary, primary, ...further];
}

/** As on hardware, the table ends in an unused entry, whose GID is zero: programs scan until they find one. */
export function gidTableLength(endpoint: HasGids): number {
  return gidTableOf(endpoint).length + 1;
}

export type Cidr = readonly [network: ipaddr.IPv4 | ipaddr.IPv6, prefixLength: number];

export function parseCidr(text: string, field = 'cidr'): Cidr {
  const [, ip = '', length = ''] = /^([^/%]+)\/(0|[1-9]\d{0,2})$/.exec(text) ?? [];
  const family = isIP(ip);
  if (family === 0 || Number(length) > (family === 4 ? 32 : 128)) {
    throw invalidField(field, `${quote(text)} is not a network such as 10.0.0.0/16 or fd00::/64`);
  }
  const network = (family === 4 ? ipaddr.IPv4 : ipaddr.IPv6).networkAddressFromCIDR(text);
  if (network.toString() !== ipaddr.parse(ip).toString()) {
    throw invalidField(field, `${quote(text)} has host bits set: write ${network.toString()}/${length}`);
  }
  return [network, Number(length)];
}

export function inAnyCidr(canonical: string, cidrs: readonly Cidr[]): boolean {
  const address = ipaddr.parse(canonical);
  return cidrs.some(([network, length]) => network.kind() === address.kind() && address.match(network, length));
}
