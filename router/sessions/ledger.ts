import { closeSync, mkdirSync, openSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import type { Logger } from 'pino';
import { errnoOf, messageOf } from '../../src/common/errors.js';
import { PARTIAL_SUFFIX } from '../../src/common/replace-file.js';

/** The first line. Keys and fields may be added under it, so that the releases on either side can read the file. */
const HEADER = '{"format":1}';
const UNHURRIED_MS = 200;
const RETRY_MS = 2000;
/** The file is written anew once it has grown by this, and by twice its size. */
const LEAST_GROWTH_BYTES = 2 ** 20;

/** Gives an entry's value when it is written. */
type Describe = () => unknown;
/** Without a value it deletes the entry, and without a key the whole record. */
type Change = [record: string, key?: string, value?: unknown];

/** What the router has chosen or allowed for one process, and the next router must not take that process's word for. */
export class ClientRecord {
  readonly #ledger: Ledger;

  constructor(
    ledger: Ledger,
    readonly name: string,
  ) {
    this.#ledger = ledger;
  }

  /** As last written. */
  get<Value>(key: string): Value | undefined {
    const text = this.#ledger.entriesOf(this.name).get(key);
    return text === undefined ? undefined : JSON.parse(text);
  }

  /** The entries called `kind/N`, by N in rising order. */
  numbered<Value>(kind: string): Map<number, Value> {
    const found = [...this.#ledger.entriesOf(this.name)]
      .filter(([key]) => key.startsWith(`${kind}/`))
      .map(([key, text]): [number, Value] => [Number(key.slice(kind.length + 1)), JSON.parse(text)]);
    return new Map(found.sort(([one], [other]) => one - other));
  }

  /** It is written by the next `flush`. */
  set(key: string, describe: Describe): void {
    this.#ledger.change(this.name, key, describe, true);
  }

  /** For what may be a moment out of date. */
  setSoon(key: string, describe: Describe): void {
    this.#ledger.change(this.name, key, describe, false);
  }

  delete(key: string): void {
    this.set(key, () => undefined);
  }

  /** Comes before the process is told anything. */
  flush(): void {
    this.#ledger.flush();
  }

  erase(): void {
    this.#ledger.erase(this.name);
  }
}

/**
 * The records of all processes, in one file that outlives the router but not the host. Each line is a list of changes,
 * so a crash leaves all of a flush or none of it.
 */
export class Ledger {
  readonly #records = new Map<string, Map<string, string>>();
  readonly #changed = new Map<string, Map<string, Describe>>();
  readonly #erased: string[] = [];
  #isDue = false;
  #timer: NodeJS.Timeout | undefined;
  /** Undefined while there is no file that could be added to. */
  #fd: number | undefined;
  #roomBytes = 0;
  #failedAtMs = Number.NEGATIVE_INFINITY;
  readonly #path: string;
  readonly #log: Pick<Logger, 'error'>;

  constructor(path: string, log: Pick<Logger, 'error'>) {
    this.#path = path;
    this.#log = log;
  }

  /** The previous run's records. */
  load(): ClientRecord[] {
    try {
      const [header, ...lines] = readFileSync(this.#path, 'utf8').split('\n');
      if (header !== HEADER) throw new Error('it is not of a format that this release knows');
      // What follows the last line end was cut short, so no process has been told of it.
      for (const line of lines.slice(0, -1)) for (const change of JSON.parse(line)) this.#apply(change);
    } catch (error) {
      this.#records.clear();
      if (errnoOf(error) !== 'ENOENT') {
        this.#log.error(`cannot read ${this.#path}, so running programs lose their device: ${messageOf(error)}`);
      }
    }
    return [...this.#records.keys()].map((name) => new ClientRecord(this, name));
  }

  add(name: string): ClientRecord {
    this.#records.set(name, new Map());
    return new ClientRecord(this, name);
  }

  entriesOf(name: string): ReadonlyMap<string, string> {
    return this.#records.get(name) ?? new Map();
  }

  change(name: string, key: string, describe: Describe, isDue: boolean): void {
    if (!this.#records.has(name)) return;
    this.#changed.set(name, (this.#changed.get(name) ?? new Map()).set(key, describe));
    this.#isDue ||= isDue;
    this.#flushIn(UNHURRIED_MS);
  }

  erase(name: string): void {
    if (!this.#records.delete(name)) return;
    this.#changed.delete(name);
    this.#erased.push(name);
    this.#flushIn(UNHURRIED_MS);
  }

  /** Writes nothing unless something is due, or with `all`. */
  flush(all = false): void {
    if (!this.#isDue && !all) return;
    this.#isDue = false;
    const changes = this.#erased.splice(0).map((name) => `["${name}"]`);
    for (const [name, changed] of this.#changed) {
      const entries = this.#records.get(name) as Map<string, string>;
      for (const [key, describe] of changed) {
        const text: string | undefined = JSON.stringify(describe());
        if (text === entries.get(key)) continue;
        if (text === undefined) entries.delete(key);
        else entries.set(key, text);
        changes.push(encode(name, key, text));
      }
    }
    this.#changed.clear();
    if (changes.length > 0 || this.#failedAtMs >= 0) this.#write(`[${changes.join()}]\n`);
  }

  #flushIn(delayMs: number): void {
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      this.flush(true);
    }, delayMs).unref();
  }

  #apply([name, key, value]: Change): void {
    const entries = this.#records.get(name) ?? new Map<string, string>();
    if (key === undefined) this.#records.delete(name);
    else if (value === undefined) entries.delete(key);
    else this.#records.set(name, entries.set(key, JSON.stringify(value)));
  }

  /** A full disk fails no command. A file that is behind must not be believed, so there is none until it can be whole. */
  #write(line: string): void {
    if (performance.now() - this.#failedAtMs < RETRY_MS) {
      this.#flushIn(RETRY_MS);
      return;
    }
    try {
      this.#roomBytes -= line.length;
      if (this.#fd !== undefined && this.#roomBytes > 0) writeFileSync(this.#fd, line);
      else this.#rewrite();
      this.#failedAtMs = Number.NEGATIVE_INFINITY;
    } catch (error) {
      if (this.#failedAtMs < 0) {
        this.#log.error(`cannot write ${this.#path}, so a restart would end every connection: ${messageOf(error)}`);
      }
      this.#failedAtMs = performance.now();
      this.#closeFile();
      rmSync(this.#path, { force: true });
      this.#flushIn(RETRY_MS);
    }
  }

  #rewrite(): void {
    const lines = Array.from(this.#records, ([name, entries]) => {
      return `[${Array.from(entries, ([key, text]) => encode(name, key, text)).join()}]\n`;
    });
    const text = `${HEADER}\n${lines.join('')}`;
    this.#closeFile();
    mkdirSync(dirname(this.#path), { recursive: true, mode: 0o700 });
    this.#fd = openSync(this.#path + PARTIAL_SUFFIX, 'w', 0o600);
    writeFileSync(this.#fd, text);
    renameSync(this.#path + PARTIAL_SUFFIX, this.#path);
    this.#roomBytes = Math.max(LEAST_GROWTH_BYTES, 2 * text.length);
  }

  #closeFile(): void {
    if (this.#fd !== undefined) closeSync(this.#fd);
    this.#fd = undefined;
  }
}

/** Names and keys are the router's own, and need no escaping. */
function encode(name: string, key: string, text: string | undefined): string {
  return text === undefined ? `["${name}","${key}"]` : `["${name}","${key}",${text}]`;
}
