import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import type { Logger } from 'pino';
import type { RouterConfig } from '../../src/common/config.js';
import type { Addon } from '../engine/addon.js';
import { openLifeline, TOKEN_BYTES } from '../protocol/commands/session.js';
import { Refusal } from '../protocol/refusal.js';
import type { Endpoint } from '../registry/registry.js';
import type { Client } from './client.js';
import type { Clients } from './clients.js';
import { type ClientRecord, Ledger } from './ledger.js';
import { Lifelines } from './lifelines.js';
import type { Amounts } from './resources.js';
import type { CommandTable } from './table.js';

/**
 * Carries processes from one run of the router to the next. Each of the last run's that is still alive is a client
 * from the start, with its quota, numbers and ports, and stays one without a connection until it returns or dies.
 */
export class Continuity {
  readonly #ledger: Ledger;
  readonly #lifelines: Lifelines;
  readonly #clients: Clients;
  readonly #patienceSeconds: number;
  readonly #restorers: ((client: Client, record: ClientRecord) => void)[] = [];
  /** By endpoint, until that has been restored. */
  readonly #loaded = new Map<string, ClientRecord[]>();
  /** By token. */
  readonly #absent = new Map<string, { client: Client; stopWatching(): void }>();

  constructor(config: Pick<RouterConfig, 'runDir' | 'restartTimeout'>, addon: Addon, clients: Clients, log: Logger) {
    this.#ledger = new Ledger(join(config.runDir, 'records/clients.jsonl'), log);
    this.#lifelines = new Lifelines(addon, join(config.runDir, 'records/lifelines'));
    this.#clients = clients;
    this.#patienceSeconds = config.restartTimeout;
  }

  /** Whether any process would wait for the next router. */
  get isExpectedBack(): boolean {
    return this.#loaded.size > 0 || this.#clients.all().some(({ record, closed }) => record && !closed);
  }

  addCommands(table: CommandTable): void {
    table.add(openLifeline, (_, call) => {
      const { client } = call;
      if (client.record) throw new Refusal('EINVAL', 'out_of_order', 'this connection already has its lifeline');
      // The switch writes to `mapped` memory, and a crash would leave nobody who knows how far it had got.
      if (client.endpoint.memory === 'mapped') {
        throw new Refusal('EOPNOTSUPP', 'unsupported', '`mapped` memory does not outlive the router', { quiet: true });
      }
      const token = randomBytes(TOKEN_BYTES);
      const name = token.toString('hex');
      call.sendDescriptor(this.#lifelines.create(name));
      const record = this.#ledger.add(name);
      record.set('endpoint', () => client.endpointId);
      this.#keep(client, record);
      return { token, patienceSeconds: this.#patienceSeconds };
    });
  }

  /** For each layer that keeps something in the records. */
  onRestore(restore: (client: Client, record: ClientRecord) => void): void {
    this.#restorers.push(restore);
  }

  /** Before the registry starts. */
  load(): void {
    const unrecorded = new Set(this.#lifelines.names());
    for (const record of this.#ledger.load()) {
      const endpointId = record.get<string>('endpoint') ?? '';
      unrecorded.delete(record.name);
      const records = this.#loaded.get(endpointId) ?? [];
      this.#loaded.set(endpointId, records);
      records.push(record);
    }
    for (const name of unrecorded) this.#lifelines.cut(name);
  }

  /** As each endpoint comes back, and before any socket is served. */
  restore(endpoint: Endpoint): void {
    for (const record of this.#loaded.get(endpoint.id) ?? []) this.#restore(endpoint, record);
    this.#loaded.delete(endpoint.id);
  }

  /** Once the sockets are served. */
  summon(): void {
    for (const record of [...this.#loaded.values()].flat()) this.#dismiss(record);
    this.#loaded.clear();
    for (const name of this.#absent.keys()) this.#lifelines.summon(name);
  }

  /** Gives a returning process its client, once. */
  readmit(endpoint: Endpoint | undefined, token: Buffer, disconnect: (why?: Refusal) => void): Client {
    const name = token.toString('hex');
    const absent = this.#absent.get(name);
    if (!absent || absent.client.endpointId !== endpoint?.id) {
      throw new Refusal('ESTALE', 'unknown_process', 'it has no record of this process; open the device again');
    }
    this.#stopWaiting(name);
    absent.client.disconnect = disconnect;
    return absent.client;
  }

  close(): void {
    for (const name of this.#absent.keys()) this.#stopWaiting(name);
    this.#ledger.flush(true);
  }

  #restore(endpoint: Endpoint, record: ClientRecord): void {
    const leave = (): void => {
      if (this.#stopWaiting(record.name)) this.#clients.left(client, undefined);
    };
    const stopWatching = this.#lifelines.watch(record.name, leave);
    if (!stopWatching) {
      this.#dismiss(record);
      return;
    }
    const client = this.#clients.restore(endpoint, record.get<Partial<Amounts>>('usage') ?? {}, leave);
    this.#absent.set(record.name, { client, stopWatching });
    this.#keep(client, record);
    for (const restore of this.#restorers) restore(client, record);
  }

  #keep(client: Client, record: ClientRecord): void {
    client.keep(record, () => this.#dismiss(record));
    const describeUsage = (): Partial<Amounts> => client.account.held;
    client.account.onChange = () => record.setSoon('usage', describeUsage);
    client.account.onChange();
  }

  #stopWaiting(name: string): boolean {
    this.#absent.get(name)?.stopWatching();
    return this.#absent.delete(name);
  }

  #dismiss(record: ClientRecord): void {
    record.erase();
    this.#lifelines.cut(record.name);
  }
}
