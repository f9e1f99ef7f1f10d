import 'reflect-metadata';
import { createPrivateKey, KeyObject, X509Certificate as NodeCertificate, randomBytes, webcrypto } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, readFile, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import * as x509 from '@peculiar/x509';
import { errnoOf, messageOf, VerbwayError } from '../common/errors.js';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const DAY_MS = 86_400_000;
const AUTHORITY_DAYS = 3650;
const ROUTER_NAME = 'verbway-router';

interface Authority {
  certificate: x509.X509Certificate;
  key: CryptoKey;
}

function newKeys(): Promise<CryptoKeyPair> {
  return webcrypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']) as Promise<CryptoKeyPair>;
}

/** Starts a day early, for hosts whose clocks are behind. */
function validity(days: number): { notBefore: Date; notAfter: Date } {
  return { notBefore: new Date(Date.now() - DAY_MS), notAfter: new Date(Date.now() + days * DAY_MS) };
}

/** A running router may read the file at any moment, so it appears whole. */
async function replace(path: string, text: string, mode: number): Promise<void> {
  const temporary = `${path}.${randomBytes(6).toString('hex')}`;
  await writeFile(temporary, `${text.trimEnd()}\n`, { mode, flag: 'wx', flush: true });
  await rename(temporary, path);
}

async function save(directory: string, name: string, certificate: x509.X509Certificate, key: CryptoKey): Promise<void> {
  const pem = KeyObject.from(key as webcrypto.CryptoKey).export({ type: 'pkcs8', format: 'pem' });
  await replace(join(directory, `${name}.key`), pem.toString(), 0o600);
  await replace(join(directory, `${name}.crt`), certificate.toString('pem'), 0o644);
}

async function issue(directory: string, authority: Authority, days: number): Promise<Date> {
  const keys = await newKeys();
  const { notBefore, notAfter } = validity(days);
  const certificate = await x509.X509CertificateGenerator.create({
    subject: `CN=${ROUTER_NAME}`,
    issuer: authority.certificate.subjectName,
    notBefore,
    notAfter: new Date(Math.min(notAfter.getTime(), authority.certificate.notAfter.getTime())),
    publicKey: keys.publicKey,
    signingKey: authority.key,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(false, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth, x509.ExtendedKeyUsage.clientAuth]),
      new x509.SubjectAlternativeNameExtension([{ type: 'dns', value: ROUTER_NAME }]),
      await x509.AuthorityKeyIdentifierExtension.create(authority.certificate.publicKey),
    ],
  });
  await save(directory, 'tls', certificate, keys.privateKey);
  return certificate.notAfter;
}

/** Gives the expiry of the routers' certificate. */
export async function initCluster(directory: string, days: number): Promise<Date> {
  const taken = ['ca.crt', 'ca.key', 'tls.crt', 'tls.key'].map((name) => join(directory, name)).find(existsSync);
  if (taken) {
    throw new VerbwayError('conflict', `${taken} exists: use "verbway cluster renew", or an empty directory`);
  }
  await mkdir(directory, { recursive: true, mode: 0o700 });
  const keys = await newKeys();
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    name: `CN=Verbway cluster ${randomBytes(4).toString('hex')}`,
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
  return issue(directory, { certificate, key: keys.privateKey }, days);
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

export async function renewCluster(directory: string, days: number): Promise<Date> {
  const authority = await readAuthority(directory).catch((error) => {
    const cause = errnoOf(error) === 'ENOENT' ? 'it needs ca.crt and ca.key from "cluster init"' : messageOf(error);
    throw new VerbwayError('invalid', `cannot use the authority in ${directory}: ${cause}`);
  });
  return issue(directory, authority, days);
}
