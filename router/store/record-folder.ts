import { createHash } from 'node:crypto';
import { mkdir, readdir, readFile, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { errnoOf, messageOf, VerbwayError } from '../../src/common/errors.js';
import { flushDirectory, PARTIAL_SUFFIX, replaceFile } from '../../src/common/replace-file.js';

const FORMAT_VERSION = 1;
const RECORD_SUFFIX = '.json';

export interface RecordFolderOptions<Value> {
  /** Checks a record that was read back, and throws if it is not usable. */
  parse(record: unknown): Value;
  /**
   * Marks records that a power cut may take: those of running processes, and copies. They are not flushed to the
   * disk, and a damaged one is reported here and dropped.
   */
  onVolatileDamage?(error: VerbwayError): void;
}

function checksumOf(key: string, record: unknown): string {
  return createHash('sha256')
    .update(JSON.stringify([key, record]))
    .digest('hex')
    .slice(0, 16);
}

function storageFailure(path: string, cause: unknown): VerbwayError {
  const full = errnoOf(cause) === 'ENOSPC' || errnoOf(cause) === 'EDQUOT';
  const reason = full ? 'the disk is full; free some space and try again' : messageOf(cause);
  return new VerbwayError('storage-failed', `cannot write ${path}: ${reason}`, { cause });
}

/**
 * One JSON file per record, replaced by rename: a crash or a full disk leaves the old record or the new one, and
 * damage to a file touches no other. Callers use safe keys and do not write one key from two places at once.
 */
export class RecordFolder<Value> {
  readonly #path: string;
  readonly #options: RecordFolderOptions<Value>;
  readonly #durable: boolean;

  constructor(path: string, options: RecordFolderOptions<Value>) {
    this.#path = path;
    this.#options = options;
    this.#durable = options.onVolatileDamage === undefined;
  }

  async load(): Promise<Map<string, Value>> {
    await this.#create();
    const records = new Map<string, Value>();
    for (const file of (await readdir(this.#path)).sort()) {
      const path = join(this.#path, file);
      if (file.endsWith(PARTIAL_SUFFIX)) await rm(path, { force: true });
      if (!file.endsWith(RECORD_SUFFIX)) continue;
      const key = file.slice(0, -RECORD_SUFFIX.length);
      const text = await readFile(path, 'utf8');
      try {
        records.set(key, this.#decode(key, path, text));
      } catch (error) {
        if (this.#durable) throw error;
        this.#options.onVolatileDamage?.(error as VerbwayError);
        await rm(path, { force: true });
      }
    }
    return records;
  }

  async write(key: string, record: Value): Promise<void> {
    const path = join(this.#path, key + RECORD_SUFFIX);
    const envelope = { format: FORMAT_VERSION, checksum: checksumOf(key, record), record };
    try {
      await replaceFile(path, `${JSON.stringify(envelope, null, 2)}\n`, { durable: this.#durable });
    } catch (cause) {
      throw storageFailure(path, cause);
    }
  }

  async delete(key: string): Promise<void> {
    const path = join(this.#path, key + RECORD_SUFFIX);
    try {
      await rm(path, { force: true });
      if (this.#durable) await flushDirectory(this.#path);
    } catch (cause) {
      throw storageFailure(path, cause);
    }
  }

  async #create(): Promise<void> {
    try {
      const created = await mkdir(this.#path, { recursive: true, mode: 0o700 });
      if (created === undefined || !this.#durable) return;
      for (let path = this.#path; path.length >= created.length; path = dirname(path)) {
        await flushDirectory(dirname(path));
      }
    } catch (cause) {
      throw storageFailure(this.#path, cause);
    }
  }

  #decode(key: string, path: string, text: string): Value {
    let format: unknown;
    try {
      const envelope = JSON.parse(text);
      format = envelope.format;
      if (format !== FORMAT_VERSION) throw new Error('it has no format version');
      if (envelope.checksum !== checksumOf(key, envelope.record)) throw new Error('its checksum does not match');
      return this.#options.parse(envelope.record);
    } catch (cause) {
      const message =
        typeof format === 'number' && format > FORMAT_VERSION
          ? `${path} has format ${format}, from a newer release: upgrade verbway`
          : `${path} is damaged (${messageOf(cause)}): restore it from a backup, or move it away to lose this record only`;
      throw new VerbwayError('state-damaged', message, { cause });
    }
  }
}
