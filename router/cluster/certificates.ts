import { createPrivateKey, X509Certificate } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { errnoOf, messageOf, VerbwayError } from '../../src/common/errors.js';

const RELOAD_INTERVAL_MS = 1000;

/** PEM, as `node:tls` takes it. */
export interface TlsFiles {
  ca: string;
  cert: string;
  key: string;
}

function unusable(message: string): VerbwayError {
  return new VerbwayError('invalid', `${message}; "verbway cluster init DIR" makes the files`, { field: 'tlsDir' });
}

async function readFiles(directory: string): Promise<TlsFiles> {
  const read = async (name: string): Promise<string> => {
    const path = join(directory, name);
    const bytes = await readFile(path).catch((error) => {
      throw unusable(`cannot read ${path}: ${errnoOf(error)}`);
    });
    return new TextDecoder().decode(bytes);
  };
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
  const [first = '', ...rest] = pem.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [];
  return parse(path, 'a certificate', () => [
    new X509Certificate(first),
    ...rest.map((one) => new X509Certificate(one)),
  ]);
}

/** Checks that the files belong together, and gives the time at which they stop working. */
function check(directory: string, files: TlsFiles): Date {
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
    const message = `${certPath} expired on ${expiry.toISOString()}; "verbway cluster renew DIR" renews it`;
    throw new VerbwayError('invalid', message, { field: 'tlsDir' });
  }
  return expiry;
}

/** The files of `--tls-dir`, kept current. Polling also sees a swapped symlink, which is how Kubernetes renews. */
export class Certificates {
  readonly #listeners = new Set<(files: TlsFiles) => void>();
  readonly #timer: NodeJS.Timeout;
  #files: TlsFiles;
  #complaint = '';

  static async load(directory: string, log: Logger): Promise<Certificates> {
    return new Certificates(directory, await readFiles(directory), log);
  }

  private constructor(directory: string, files: TlsFiles, log: Logger) {
    check(directory, files);
    this.#files = files;
    this.#timer = setInterval(() => void this.#reload(directory, log), RELOAD_INTERVAL_MS).unref();
  }

  get files(): TlsFiles {
    return this.#files;
  }

  onRenewal(listener: (files: TlsFiles) => void): void {
    this.#listeners.add(listener);
  }

  close(): void {
    clearInterval(this.#timer);
  }

  async #reload(directory: string, log: Logger): Promise<void> {
    try {
      const files = await readFiles(directory);
      if (files.ca !== this.#files.ca || files.cert !== this.#files.cert || files.key !== this.#files.key) {
        const expiry = check(directory, files);
        for (const listener of this.#listeners) listener(files);
        this.#files = files;
        log.info({ expiry }, 'loaded renewed certificates');
      }
      this.#complaint = '';
    } catch (error) {
      // Files are replaced one by one, so a mismatch is often a renewal in progress.
      if (messageOf(error) !== this.#complaint) log.warn(`keeping the certificates in use: ${messageOf(error)}`);
      this.#complaint = messageOf(error);
    }
  }
}
