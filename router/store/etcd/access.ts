/** Finds out whether etcd serves callers that have no certificate. */
import type { Etcd3 } from 'etcd3';
import { messageOf } from '../../../src/common/errors.js';
import { fault, ok, warning } from '../../../src/common/findings.js';
import type { Finding } from '../../../src/common/report-schemas.js';
import { type Credentials, connectMember, etcdUrl, readCredentials } from './connection.js';
import { BRIEFLY_MS, type CallOptions } from './members.js';
import { MARKER_KEY } from './records.js';

const SUBJECT = 'store access';
const FIX = 'anyone there controls every tenant: use "verbway cluster etcd", and start etcd as docs/cluster.md shows';

async function ask<Result>(
  url: string,
  credentials: Credentials | undefined,
  request: (etcd: Etcd3, options: CallOptions) => Promise<Result>,
): Promise<Result> {
  const etcd = connectMember(url, credentials);
  try {
    return await request(etcd, { deadline: Date.now() + BRIEFLY_MS });
  } finally {
    etcd.close();
  }
}

function servesAnyone(url: string, credentials: Credentials | undefined): Promise<boolean> {
  const anonymous = credentials && { rootCertificate: credentials.rootCertificate };
  const marker = { key: Buffer.from(MARKER_KEY), serializable: true };
  return ask(url, anonymous, (etcd, options) => etcd.kv.range(marker, options)).then(
    () => true,
    () => false,
  );
}

async function checkMember(text: string, tlsDir: string | undefined): Promise<Finding> {
  const url = etcdUrl(text, tlsDir !== undefined);
  try {
    const credentials = tlsDir === undefined ? undefined : readCredentials(tlsDir);
    if (await servesAnyone(url, credentials)) {
      return fault(SUBJECT, `open: etcd at ${url} serves callers that have no certificate`, FIX);
    }
    // Its answer also shows that the silence above was a refusal.
    const { header, members } = await ask(url, credentials, (etcd, options) => etcd.cluster.memberList({}, options));
    // The peer port takes writes too, and by default it is plain HTTP on loopback.
    const plain = members.find(({ ID }) => ID === header.member_id)?.peerURLs.find((peer) => peer.startsWith('http:'));
    if (plain) return fault(SUBJECT, `open: etcd at ${url} has its peer port at ${plain}, without TLS`, FIX);
    return ok(SUBJECT, `etcd at ${url} wants a certificate`);
  } catch (error) {
    return warning(SUBJECT, `cannot check etcd at ${url}: ${messageOf(error)}`, 'start it, or mend the route to it');
  }
}

export function checkEtcdAccess(urls: readonly string[], tlsDir: string | undefined): Promise<Finding[]> {
  return Promise.all(urls.map((url) => checkMember(url, tlsDir)));
}
