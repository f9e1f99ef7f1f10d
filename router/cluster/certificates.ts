import { createPrivateKey, type X509Certificate } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { errnoOf, messageOf, quote, VerbwayError } from '../../src/common/errors.js';
import { certificatesIn } from '../../src/common/pem.js';
import { routerNamedIn } from '../../src/common/router-names.js';
import type { KeyPair } from '../../src/common/x509.js';
import { Followed } from './followed.js';
import type { Identity } from './identity.js';

interface TlsFiles extends KeyPair {
  ca: string;
}

type CheckedFiles = TlsFiles & { expiry: Date };

function unusable(message: string, cure = '"verbway cluster init DIR HOST..." makes the files'): VerbwayError {
  return new VerbwayError('invalid', `${message}; ${cure}`, { field: 'tlsDir' });
}

async function readText(directory: string, name: string): Promise<string> {
  const path = join(directory, name);
  const bytes = await readFile(path).catch((error) => {
    throw unusable(`cannot read ${path}: ${errnoOf(error)}`);
  });
  return new TextDecoder().decode(bytes);
}

async function readFiles(directory: string): Promise<TlsFiles> {
  const read = (name: string): Promise<string> => readText(directory, name);
  return { ca: await read('ca.crt'), cert: await read('tls.crt'), key: await read('tls.key') };
}

function parse<Parsed>(path: string, what: string, parser: () => Parsed): Parsed {
  try {
    return parser();
  } catch {
    throw unusable(`${path} does not hold ${what} in PEM form`);
  }
}

function chainOf(path: string, pem: string): [X509Certificate, ...X509Certificate[]] {
  return parse(path, 'a certificate', () => {
    const [first, ...rest] = certificatesIn(pem);
    if (!first) throw new Error('empty');
    return [first, ...rest];
  });
}

/** Checks that the files belong together and to this router, and adds the time at which they stop working. */
function check(directory: string, hostId: string, files: TlsFiles): CheckedFiles {
  const [caPath, certPath, keyPath] = [
    join(directory, 'ca.crt'),
    join(directory, 'tls.crt'),
    join(directory, 'tls.key'),
  ];
  const authorities = chainOf(caPath, files.ca);
  const chain = chainOf(certPath, files.cert);
  const key = parse(keyPath, 'an unencrypted private key', () => createPrivateKey(files.key));
  if (!chain[0].checkPrivateKey(key)) throw unusable(`${keyPath} is not the key of ${certPath}`);
  const issuer = authorities.find((ca) => chain.some((one) => one.checkIssued(ca) && one.verify(ca.publicKey)));
  if (!issuer) throw unusable(`${certPath} is not signed by ${caPath}`);
  const expiry = new Date(Math.min(...[...chain, issuer].map(({ validTo }) => Date.parse(validTo))));
  if (expiry.getTime() < Date.now()) {
    throw unusable(`${certPath} expired on ${expiry.toISOString()}`, '"verbway cluster renew DIR" renews it');
  }
  const named = routerNamedIn(chain[0]);
  if (named !== hostId) {
    const whose = named === undefined ? 'names no router' : `is for router ${quote(named)}`;
    const cure = `each router needs its own, from "verbway cluster issue DIR ${hostId}"`;
    throw unusable(`${certPath} ${whose}, and this one's --host-id is ${quote(hostId)}`, cure);
  }
  return { ...files, expiry };
}

function readRevocations(directory: string): Promise<Buffer | undefined> {
  const path = join(directory, 'ca.crl');
  return readFile(path).catch((error) => {
    if (errnoOf(error) === 'ENOENT') return undefined;
    throw unusable(`cannot read ${path}: ${errnoOf(error)}`, "make it readable for the router's user");
  });
}

async function parseRevocations(directory: string, bytes: Buffer | undefined): Promise<ReadonlySet<bigint>> {
  if (!bytes) return new Set();
  const { readRevocationList } = await import('../../src/common/x509.js');
  try {
    const authorities = certificatesIn(await readText(directory, 'ca.crt')).map(String);
    return new Set(await readRevocationList(bytes, authorities));
  } catch (error) {
    const message = `${join(directory, 'ca.crl')} is not a revocation list of ca.crt (${messageOf(error)})`;
    throw unusable(message, 'copy it again from the directory of "verbway cluster revoke"');
  }
}

/** The files of `--tls-dir`, kept current. The revocation list does not wait for the others to be in order. */
export class Certificates implements Identity {
  readonly #listeners = new Set<() => void>();
  #files!: Followed<TlsFiles, CheckedFiles>;
  #revoked: Followed<Buffer | undefined, ReadonlySet<bigint>> | undefined;

  static async load(directory: string, hostId: string, log: Logger): Promise<Certificates> {
    const certificates = new Certificates();
    const announce = (details: object, message: string): void => {
      log.info(details, message);
      for (const listener of certificates.#listeners) listener();
    };
    certificates.#files = await Followed.start({
      read: () => readFiles(directory),
      parse: (files) => check(directory, hostId, files),
      onChange: ({ expiry }) => announce({ expiry }, 'loaded renewed certificates'),
      // Files are replaced one by one, so a mismatch is often a renewal in progress.
      onFault: (message) => log.warn(`keeping the certificates in use: ${message}`),
    });
    try {
      certificates.#revoked = await Followed.start({
        read: () => readRevocations(directory),
        parse: (bytes) => parseRevocations(directory, bytes),
        onChange: ({ size }) => announce({ revoked: size }, 'loaded a revocation list'),
        onFault: (message) => log.error(`keeping the revocation list in use: ${message}`),
      });
      if (certificatesIn(certificates.own.cert).some((own) => certificates.objection(own))) {
        const cure = `"verbway cluster issue DIR ${hostId}" makes a new one`;
        throw unusable(`${join(directory, 'tls.crt')} has been withdrawn`, cure);
      }
    } catch (error) {
      certificates.close();
      throw error;
    }
    return certificates;
  }

  get own(): KeyPair {
    const { cert, key } = this.#files.value;
    return { cert, key };
  }

  get authority(): string {
    return this.#files.value.ca;
  }

  get revocations(): number {
    return this.#revoked?.value.size ?? 0;
  }

  objection({ serialNumber }: X509Certificate): string | undefined {
    return this.#revoked?.value.has(BigInt(`0x${serialNumber}`)) ? 'has been withdrawn' : undefined;
  }

  onChange(listener: () => void): void {
    this.#listeners.add(listener);
  }

  close(): void {
    this.#files.close();
    this.#revoked?.close();
  }
}
