/** Learns a network namespace's addresses from the kernel. */
import { statSync } from 'node:fs';
import { LIMITS } from '../../src/common/limits.js';
import type { InterfaceAddress } from '../../src/common/schemas.js';
import { runHelper } from './helper.js';

export interface Network {
  /** The same for every process in the namespace. */
  key: string;
  /** The best first; without loopback and link-local ones. */
  addresses: InterfaceAddress[];
  /** The interface that has `ip`, else the likeliest one: programs want a real one even for a made-up address. */
  interfaceOf(ip: string): string;
  /** For following it: the namespace's file, and a digest of what was read. Absent if it does not exist yet. */
  source?: { path: string; digest: string };
}

const LOCAL_ONLY = /^(127\.|::1$|fe[89ab][0-9a-f]:)/;

export function networkOf(key: string, addresses: InterfaceAddress[]): Network {
  const interfaceOf = (ip: string): string => {
    const nearest = addresses.find((address) => address.ip === ip) ?? addresses[0];
    return nearest && !LOCAL_ONLY.test(ip) ? nearest.interfaceName : 'lo';
  };
  return { key, addresses, interfaceOf };
}

/** `namespace` is a file such as /proc/PID/ns/net or /run/netns/NAME. */
export function readNetworkAt(namespace: string): Network {
  const key = `netns:${statSync(namespace).ino}`;
  const output = runHelper('addresses', [namespace]);
  const outward = /^(\S+)\t00000000\t/m.exec(output)?.[1];
  const rank = ({ interfaceName, ip }: InterfaceAddress): number =>
    (interfaceName === 'lo' || ip.startsWith('169.254.') ? 4 : 0) +
    (ip.includes(':') ? 2 : 0) +
    (interfaceName === outward ? 0 : 1);

  const byIp = new Map<string, InterfaceAddress>();
  for (const [, interfaceName = '', ip = ''] of output.matchAll(/^(\S+) (\S+)$/gm)) {
    if (!LOCAL_ONLY.test(ip) && !byIp.has(ip)) byIp.set(ip, { interfaceName, ip });
  }
  const best = [...byIp.values()].sort((a, b) => rank(a) - rank(b)).slice(0, LIMITS.addressesPerEndpoint);
  return { ...networkOf(key, best), source: { path: namespace, digest: /^digest=(\w+)$/m.exec(output)?.[1] ?? '' } };
}

export function readNetwork(pid: number | 'self'): Network {
  return readNetworkAt(`/proc/${pid}/ns/net`);
}
