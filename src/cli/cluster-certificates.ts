/** The two authorities of a cluster. Neither signs for the other's port. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { quote, VerbwayError } from '../common/errors.js';
import { type Holder, routerHolder } from '../common/x509.js';
import { Authority, hostFolder } from './certificate-authority.js';

const ETCD_AUTHORITY = 'Verbway etcd';
const ETCD_CLIENT: Holder = { commonName: 'verbway-etcd-client', uses: ['clientAuth'] };
/** Members call each other, and etcd's `--peer-cert-allowed-cn` tells them from clients by this name. */
const ETCD_MEMBER: Holder = { commonName: 'verbway-etcd-member', uses: ['serverAuth', 'clientAuth'] };

export interface Issued {
  folder: string;
  expiry: Date;
}

function firstTaken(directory: string): string | undefined {
  return ['ca.crt', 'ca.key', 'tls.crt', 'tls.key'].map((name) => join(directory, name)).find(existsSync);
}

function isEtcds({ subject }: Authority): boolean {
  return subject.startsWith(`CN=${ETCD_AUTHORITY} `);
}

/** Gives the list to those who check it: the routers, or etcd's members, which do not start without one. */
async function publishRevocations(authority: Authority): Promise<void> {
  const { directory } = authority;
  const hosts = (await authority.hosts()).map((host) => hostFolder(directory, host));
  await authority.publishRevocations(isEtcds(authority) ? [join(directory, 'member')] : hosts, isEtcds(authority));
}

async function issueTo(authority: Authority, hosts: string[], days: number): Promise<Issued[]> {
  const issued: Issued[] = [];
  for (const host of new Set(hosts)) {
    const folder = hostFolder(authority.directory, host);
    const holder = isEtcds(authority) ? { ...ETCD_CLIENT, router: host } : routerHolder(host);
    issued.push({ folder, expiry: await authority.issue(folder, holder, days) });
  }
  await publishRevocations(authority);
  return issued;
}

export async function initCluster(directory: string, hosts: string[], days: number): Promise<Issued[]> {
  const taken = firstTaken(directory);
  if (taken) {
    throw new VerbwayError('conflict', `${taken} exists: use "verbway cluster issue", or an empty directory`);
  }
  return issueTo(await Authority.create(directory, 'Verbway cluster'), hosts, days);
}

export async function issueForHosts(directory: string, hosts: string[], days: number): Promise<Issued[]> {
  return issueTo(await Authority.open(directory), hosts, days);
}

export async function renewCluster(directory: string, days: number): Promise<Issued[]> {
  const authority = await Authority.open(directory);
  const hosts = await authority.hosts();
  if (hosts.length > 0) return issueTo(authority, hosts, days);
  const cure = `each router needs one of its own, from "verbway cluster issue ${directory} HOST..."`;
  throw new VerbwayError('not-found', `${quote(directory)} holds no host's certificate to renew: ${cure}`);
}

export async function revokeHosts(directory: string, hosts: string[]): Promise<{ count: number; forEtcd: boolean }> {
  const authority = await Authority.open(directory);
  const count = await authority.revoke([...new Set(hosts)]);
  await publishRevocations(authority);
  return { count, forEtcd: isEtcds(authority) };
}

/** Fills `member/`, under the authority that is in the directory or else a new one. */
export async function issueForEtcd(directory: string, hosts: string[], days: number): Promise<Issued> {
  const authority = await (firstTaken(directory)
    ? Authority.open(directory)
    : Authority.create(directory, ETCD_AUTHORITY));
  if (!isEtcds(authority)) {
    throw new VerbwayError('conflict', `${directory} holds another authority: etcd needs a directory of its own`);
  }
  const folder = join(directory, 'member');
  const expiry = await authority.issue(folder, { ...ETCD_MEMBER, hosts }, days);
  await publishRevocations(authority);
  return { folder, expiry };
}
