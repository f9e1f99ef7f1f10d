import 'reflect-metadata';
import { createPrivateKey, KeyObject, X509Certificate as NodeCertificate, randomBytes, webcrypto } from 'node:crypto';
import { mkdir, readFile, rename, writeFile } from 'node:fs/promises';
import { isIP } from 'node:net';
import { join } from 'node:path';
import * as x509 from '@peculiar/x509';
import { errnoOf, messageOf, VerbwayError } from '../common/errors.js';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const DAY_MS = 86_400_000;
const AUTHORITY_DAYS = 3650;

export interface Authority {
  certificate: x509.X509Certificate;
  key: CryptoKey;
}

/** What a certificate says of its holder. */
export interface Identity {
  commonName: string;
  uses: ('serverAuth' | 'clientAuth')[];
  /** IP addresses and DNS names. */
  hosts: string[];
}

function newKeys(): Promise<CryptoKeyPair> {
  return webcrypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']) as Promise<CryptoKeyPair>;
}

/** Starts a day early, for hosts whose clocks are behind. */
function validity(days: number): { notBefore: Date; notAfter: Date } {
  return { notBefore: new Date(Date.now() - DAY_MS), notAfter: new Date(Date.now() + days * DAY_MS) };
}

/** A running router may read the file at any moment, so it appears whole. */
export async function replace(path: string, text: string, mode: number): Promise<void> {
  const temporary = `${path}.${randomBytes(6).toString('hex')}`;
  await writeFile(temporary, `${text.trimEnd()}\n`, { mode, flag: 'wx', flush: true });
  await rename(temporary, path);
}

async function save(directory: string, name: string, certificate: x509.X509Certificate, key: CryptoKey): Promise<void> {
  const pem = KeyObject.from(key as webcrypto.CryptoKey).export({ type: 'pkcs8', format: 'pem' });
  await replace(join(directory, `${name}.key`), pem.toString(), 0o600);
  await replace(join(directory, `${name}.crt`), certificate.toString('pem'), 0o644);
}

/** Writes tls.crt and tls.key, and gives their expiry. */
export async function issue(
  directory: string,
  authority: Authority,
  { commonName, uses, hosts }: Identity,
  days: number,
): Promise<Date> {
  const names = hosts.map((value) => ({ type: isIP(value) ? ('ip' as const) : ('dns' as const), value }));
  const keys = await newKeys();
  const { notBefore, notAfter } = validity(days);
  const certificate = await x509.X509CertificateGenerator.create({
    subject: `CN=${commonName}`,
    issuer: authority.certificate.subjectName,
    notBefore,
    notAfter: new Date(Math.min(notAfter.getTime(), authority.certificate.notAfter.getTime())),
    publicKey: keys.publicKey,
    signingKey: authority.key,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(false, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension(uses.map((use) => x509.ExtendedKeyUsage[use])),
      new x509.SubjectAlternativeNameExtension(names),
      await x509.AuthorityKeyIdentifierExtension.create(authority.certificate.publicKey),
    ],
  });
  await save(directory, 'tls', certificate, keys.privateKey);
  return certificate.notAfter;
}

/** Writes ca.crt and ca.key. */
export async function createAuthority(directory: string, name: string): Promise<Authority> {
  await mkdir(directory, { recursive: true, mode: 0o700 });
  const keys = await newKeys();
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    name: `CN=${name} ${randomBytes(4).toString('hex')}`,
    ...validity(AUTHORITY_DAYS),
    keys,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
      await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
    ],
  });
  await save(directory, 'ca', certificate, keys.privateKey);
  return { certificate, key: keys.privateKey };
}

async function readAuthority(directory: string): Promise<Authority> {
  const read = async (name: string): Promise<string> => new TextDecoder().decode(await readFile(join(directory, name)));
  const key = createPrivateKey(await read('ca.key'));
  // While an authority is being replaced, ca.crt holds both.
  const blocks = x509.PemConverter.decode(await read('ca.crt'));
  const own = blocks.find((der) => new NodeCertificate(Buffer.from(der)).checkPrivateKey(key));
  if (!own) throw new Error('ca.key is not the key of ca.crt');
  const certificate = new x509.X509Certificate(own);
  if (certificate.notAfter < new Date()) throw new Error('it has expired');
  const der = key.export({ type: 'pkcs8', format: 'der' });
  return {
    certificate,
    key: (await webcrypto.subtle.importKey('pkcs8', der, ALGORITHM, false, ['sign'])) as CryptoKey,
  };
}

export function openAuthority(directory: string): Promise<Authority> {
  return readAuthority(directory).catch((error) => {
    const cause = errnoOf(error) === 'ENOENT' ? 'it needs ca.crt and ca.key from "verbway cluster"' : messageOf(error);
    throw new VerbwayError('invalid', `cannot use the authority in ${directory}: ${cause}`);
  });
}
