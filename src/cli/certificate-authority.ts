import { createPrivateKey, randomBytes, X509Certificate } from 'node:crypto';
import { appendFile, mkdir, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { errnoOf, messageOf, quote, VerbwayError } from '../common/errors.js';
import { certificatesIn } from '../common/pem.js';
import { escapeHostId, routerNamedIn } from '../common/router-names.js';
import { type Holder, type KeyPair, makeAuthority, makeCertificate, makeRevocationList } from '../common/x509.js';

/** Every certificate of a host, since a renewal leaves the older ones valid. */
const ISSUED = 'issued.crt';
/** The revocation list is made from these, so that it can always be made again. */
const REVOKED = 'revoked.crt';

export function hostFolder(directory: string, hostId: string): string {
  return join(directory, 'hosts', escapeHostId(hostId));
}

/** A running router may read the file at any moment, so it appears whole. */
async function replace(path: string, contents: string | Uint8Array, mode = 0o644): Promise<void> {
  const temporary = `${path}.${randomBytes(6).toString('hex')}`;
  await writeFile(temporary, contents, { mode, flag: 'wx', flush: true });
  await rename(temporary, path);
}

async function save(folder: string, name: string, { cert, key }: KeyPair): Promise<void> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  await replace(join(folder, `${name}.key`), key, 0o600);
  await replace(join(folder, `${name}.crt`), cert);
}

function unlessMissing<Value>(fallback: Value): (error: unknown) => Value {
  return (error) => {
    if (errnoOf(error) === 'ENOENT') return fallback;
    throw error;
  };
}

/** A directory with ca.crt and ca.key, the record of what they have signed, and a folder for each holder. */
export class Authority {
  readonly directory: string;
  readonly #pair: KeyPair;

  private constructor(directory: string, pair: KeyPair) {
    this.directory = directory;
    this.#pair = pair;
  }

  static async create(directory: string, name: string): Promise<Authority> {
    const pair = await makeAuthority(name);
    await save(directory, 'ca', pair);
    return new Authority(directory, pair);
  }

  static async open(directory: string): Promise<Authority> {
    const read = async (name: string): Promise<string> =>
      new TextDecoder().decode(await readFile(join(directory, name)));
    try {
      const key = await read('ca.key');
      // While an authority is being replaced, ca.crt holds both.
      const own = certificatesIn(await read('ca.crt')).find((one) => one.checkPrivateKey(createPrivateKey(key)));
      if (!own) throw new Error('ca.key is not the key of ca.crt');
      if (Date.parse(own.validTo) < Date.now()) throw new Error('it has expired');
      return new Authority(directory, { cert: own.toString(), key });
    } catch (error) {
      const cause =
        errnoOf(error) === 'ENOENT' ? 'it needs ca.crt and ca.key from "verbway cluster"' : messageOf(error);
      throw new VerbwayError('invalid', `cannot use the authority in ${directory}: ${cause}`);
    }
  }

  get subject(): string {
    return new X509Certificate(this.#pair.cert).subject;
  }

  /** Those that have a folder. */
  async hosts(): Promise<string[]> {
    const entries = await readdir(join(this.directory, 'hosts'), { withFileTypes: true }).catch(unlessMissing([]));
    return entries.filter((entry) => entry.isDirectory()).map(({ name }) => decodeURIComponent(name));
  }

  /** Fills the folder with all that the holder needs, and gives the certificate's expiry. */
  async issue(folder: string, holder: Holder, days: number): Promise<Date> {
    const pair = await makeCertificate(holder, days, this.#pair);
    await appendFile(join(this.directory, ISSUED), pair.cert, { flush: true });
    await save(folder, 'tls', pair);
    await replace(join(folder, 'ca.crt'), await readFile(join(this.directory, 'ca.crt')));
    return new Date(new X509Certificate(pair.cert).validTo);
  }

  /** Withdraws all that these hosts were ever issued, removes their folders, and says how many certificates it was. */
  async revoke(hosts: string[]): Promise<number> {
    const issued = await this.#recorded(ISSUED);
    const doomed = hosts.flatMap((host) => {
      const own = issued.filter((certificate) => routerNamedIn(certificate) === host);
      if (own.length > 0) return own;
      const known = [...new Set(issued.flatMap((certificate) => routerNamedIn(certificate) ?? []))];
      const message = `${this.directory} has issued nothing to ${quote(host)}, only to: ${known.join(', ')}`;
      throw new VerbwayError('not-found', message);
    });
    await appendFile(join(this.directory, REVOKED), doomed.join(''), { flush: true });
    for (const host of hosts) await rm(hostFolder(this.directory, host), { recursive: true, force: true });
    return doomed.length;
  }

  /** Writes ca.crl into each folder. Unless `always`, an authority that has withdrawn nothing has none. */
  async publishRevocations(folders: string[], always: boolean): Promise<void> {
    const serialNumbers = new Set((await this.#recorded(REVOKED)).map(({ serialNumber }) => serialNumber));
    if (serialNumbers.size === 0 && !always) return;
    const list = await makeRevocationList(this.#pair, [...serialNumbers]);
    for (const folder of [this.directory, ...folders]) await replace(join(folder, 'ca.crl'), list);
  }

  async #recorded(name: string): Promise<X509Certificate[]> {
    return certificatesIn(await readFile(join(this.directory, name), 'utf8').catch(unlessMissing('')));
  }
}
