/** Learns a network namespace's addresses from the kernel. */
import { readFileSync, statSync } from 'node:fs';
import { LIMITS } from '../../src/common/limits.js';
import { runHelper } from './helper.js';

export interface InterfaceAddress {
  interfaceName: string;
  ip: string;
}

export interface Network {
  /** The same for every process in the namespace. */
  key: string;
  /** The best first; without loopback and link-local ones. */
  addresses: InterfaceAddress[];
  /** The interface that has `ip`, else the likeliest one: programs want a real one even for a made-up address. */
  interfaceOf(ip: string): string;
}

const LOCAL_ONLY = /^(127\.|::1$|fe[89ab][0-9a-f]:)/;

function defaultInterface(pid: number | 'self'): string | undefined {
  try {
    return /^(\S+)\t00000000\t/m.exec(readFileSync(`/proc/${pid}/net/route`, 'utf8'))?.[1];
  } catch {
    return undefined;
  }
}

export function readNetwork(pid: number | 'self'): Network {
  const namespace = `/proc/${pid}/ns/net`;
  const key = `netns:${statSync(namespace).ino}`;
  const outward = defaultInterface(pid);
  const rank = ({ interfaceName, ip }: InterfaceAddress): number =>
    (interfaceName === 'lo' || ip.startsWith('169.254.') ? 4 : 0) +
    (ip.includes(':') ? 2 : 0) +
    (interfaceName === outward ? 0 : 1);

  const byIp = new Map<string, InterfaceAddress>();
  for (const line of runHelper('addresses', pid === 'self' ? [] : [namespace]).split('\n')) {
    const [interfaceName, ip] = line.split(' ');
    if (interfaceName && ip && !LOCAL_ONLY.test(ip) && !byIp.has(ip)) byIp.set(ip, { interfaceName, ip });
  }
  const addresses = [...byIp.values()].sort((a, b) => rank(a) - rank(b)).slice(0, LIMITS.addressesPerEndpoint);
  return {
    key,
    addresses,
    interfaceOf: (ip) => (byIp.get(ip) ?? (LOCAL_ONLY.test(ip) ? undefined : addresses[0]))?.interfaceName ?? 'lo',
  };
}
