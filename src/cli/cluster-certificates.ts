/** The two authorities of a cluster. A signature alone admits a caller, so neither signs for the other's port. */
import { existsSync } from 'node:fs';
import { mkdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { VerbwayError } from '../common/errors.js';
import {
  type Authority,
  createAuthority,
  type Identity,
  issue,
  openAuthority,
  replace,
} from './certificate-authority.js';

const ETCD_AUTHORITY = 'Verbway etcd';
const ROUTER: Identity = {
  commonName: 'verbway-router',
  uses: ['serverAuth', 'clientAuth'],
  hosts: ['verbway-router'],
};
const ETCD_CLIENT: Identity = {
  commonName: 'verbway-etcd-client',
  uses: ['clientAuth'],
  hosts: ['verbway-etcd-client'],
};
/** Members call each other, and etcd's `--peer-cert-allowed-cn` tells them from clients by this name. */
const ETCD_MEMBER: Omit<Identity, 'hosts'> = { commonName: 'verbway-etcd-member', uses: ['serverAuth', 'clientAuth'] };

function firstTaken(directory: string): string | undefined {
  return ['ca.crt', 'ca.key', 'tls.crt', 'tls.key'].map((name) => join(directory, name)).find(existsSync);
}

function isEtcds({ certificate }: Authority): boolean {
  return certificate.subject.startsWith(`CN=${ETCD_AUTHORITY} `);
}

/** Gives the expiry of the routers' certificate. */
export async function initCluster(directory: string, days: number): Promise<Date> {
  const taken = firstTaken(directory);
  if (taken) {
    throw new VerbwayError('conflict', `${taken} exists: use "verbway cluster renew", or an empty directory`);
  }
  return issue(directory, await createAuthority(directory, 'Verbway cluster'), ROUTER, days);
}

export async function renewCluster(directory: string, days: number): Promise<Date> {
  const authority = await openAuthority(directory);
  if (isEtcds(authority)) {
    throw new VerbwayError('conflict', `${directory} holds etcd's authority: renew with "verbway cluster etcd"`);
  }
  return issue(directory, authority, ROUTER, days);
}

/** Fills `member/` and `client/`, under the authority that is in the directory or else a new one. */
export async function issueForEtcd(directory: string, hosts: string[], days: number): Promise<Date> {
  const authority = await (firstTaken(directory)
    ? openAuthority(directory)
    : createAuthority(directory, ETCD_AUTHORITY));
  if (!isEtcds(authority)) {
    throw new VerbwayError('conflict', `${directory} holds another authority: etcd needs a directory of its own`);
  }
  const fill = async (name: string, identity: Identity): Promise<Date> => {
    const folder = join(directory, name);
    await mkdir(folder, { recursive: true, mode: 0o700 });
    await replace(join(folder, 'ca.crt'), await readFile(join(directory, 'ca.crt'), 'utf8'), 0o644);
    return issue(folder, authority, identity, days);
  };
  await fill('member', { ...ETCD_MEMBER, hosts });
  return fill('client', ETCD_CLIENT);
}
