/** Makes certificates and revocation lists. The library is slow to load, so a router imports this on demand. */
import 'reflect-metadata';
import { createPrivateKey, KeyObject, randomBytes, webcrypto } from 'node:crypto';
import { isIP } from 'node:net';
import * as x509 from '@peculiar/x509';
import { routerUri } from './router-names.js';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const DAY_MS = 86_400_000;
export const LONGEST_DAYS = 3650;

/** PEM, as `node:tls` takes it. */
export interface KeyPair {
  cert: string;
  key: string;
}

/** What a certificate says of its holder. */
export interface Holder {
  commonName: string;
  uses: ('serverAuth' | 'clientAuth')[];
  /** IP addresses and DNS names. */
  hosts?: string[];
  /** The host id of the router that holds it. */
  router?: string;
}

export function routerHolder(hostId: string): Holder {
  return { commonName: 'verbway-router', uses: ['serverAuth', 'clientAuth'], router: hostId };
}

function newKeys(): Promise<CryptoKeyPair> {
  return webcrypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']) as Promise<CryptoKeyPair>;
}

function signingKeyOf({ key }: KeyPair): Promise<CryptoKey> {
  const der = createPrivateKey(key).export({ type: 'pkcs8', format: 'der' });
  return webcrypto.subtle.importKey('pkcs8', der, ALGORITHM, false, ['sign']) as Promise<CryptoKey>;
}

/** Starts a day early, for hosts whose clocks are behind. */
function validity(days: number, latest = Number.POSITIVE_INFINITY): { notBefore: Date; notAfter: Date } {
  return { notBefore: new Date(Date.now() - DAY_MS), notAfter: new Date(Math.min(Date.now() + days * DAY_MS, latest)) };
}

function pairOf(certificate: x509.X509Certificate, { privateKey }: CryptoKeyPair): KeyPair {
  const key = KeyObject.from(privateKey as webcrypto.CryptoKey).export({ type: 'pkcs8', format: 'pem' });
  return { cert: `${certificate.toString('pem').trimEnd()}\n`, key: key.toString() };
}

export async function makeAuthority(name: string): Promise<KeyPair> {
  const keys = await newKeys();
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    name: `CN=${name} ${randomBytes(4).toString('hex')}`,
    ...validity(LONGEST_DAYS),
    keys,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.cRLSign, true),
      await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
    ],
  });
  return pairOf(certificate, keys);
}

/** With no authority, it signs itself. */
export async function makeCertificate(holder: Holder, days: number, authority?: KeyPair): Promise<KeyPair> {
  const { commonName, uses, hosts = [], router } = holder;
  const names: x509.JsonGeneralName[] = hosts.map((value) => ({ type: isIP(value) ? 'ip' : 'dns', value }));
  if (router !== undefined) names.push({ type: 'url', value: routerUri(router) });
  const keys = await newKeys();
  const issuer = authority && new x509.X509Certificate(authority.cert);
  const certificate = await x509.X509CertificateGenerator.create({
    subject: `CN=${commonName}`,
    issuer: issuer?.subjectName ?? `CN=${commonName}`,
    ...validity(days, issuer?.notAfter.getTime()),
    publicKey: keys.publicKey,
    signingKey: authority ? await signingKeyOf(authority) : keys.privateKey,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(false, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension(uses.map((use) => x509.ExtendedKeyUsage[use])),
      new x509.SubjectAlternativeNameExtension(names),
      await x509.AuthorityKeyIdentifierExtension.create(issuer?.publicKey ?? keys.publicKey),
    ],
  });
  return pairOf(certificate, keys);
}

/** In DER, which every etcd reads. It lasts as long as the authority, so that nobody has to renew it. */
export async function makeRevocationList(authority: KeyPair, serialNumbers: string[]): Promise<Uint8Array> {
  const issuer = new x509.X509Certificate(authority.cert);
  const list = await x509.X509CrlGenerator.create({
    issuer: issuer.subjectName,
    nextUpdate: issuer.notAfter,
    entries: serialNumbers.map((serialNumber) => ({ serialNumber })),
    signingKey: await signingKeyOf(authority),
    signingAlgorithm: ALGORITHM,
  });
  return new Uint8Array(list.rawData);
}

/** The serial numbers of a list in DER or PEM. Throws unless one of these certificates has signed it. */
export async function readRevocationList(bytes: Uint8Array, authorities: string[]): Promise<bigint[]> {
  const list = new x509.X509Crl(new Uint8Array(bytes));
  for (const authority of authorities) {
    const isSigner = await list.verify({ publicKey: new x509.X509Certificate(authority) }).catch(() => false);
    if (isSigner) return list.entries.map(({ serialNumber }) => BigInt(`0x${serialNumber}`));
  }
  throw new Error('it is from another authority');
}
