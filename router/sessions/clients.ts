import type { Parts } from '../parts.js';
import {
  closeContext,
  DataPath,
  hello,
  MemoryMode,
  openContext,
  openRings,
  queryEndpoint,
} from '../protocol/commands/session.js';
import { Refusal } from '../protocol/refusal.js';
import type { Client } from './client.js';
import { Listener, type Roster } from './listener.js';

interface AttachmentSocket {
  id: string;
  socket: string;
}

/** Every attachment's listener and every connected process. */
export class Clients implements Roster {
  draining = false;
  private readonly listeners = new Map<string, Listener>();
  /** A client stays here, marked `closed`, until all that it owned is free. */
  private readonly byEndpoint = new Map<string, Set<Client>>();
  private readonly byRings = new Map<number, Client>();
  private readonly leaving = new Map<Client, Promise<void>>();

  constructor(private readonly parts: Parts) {
    this.addCommands();
  }

  listen({ id, socket }: AttachmentSocket): void {
    this.listeners.set(id, new Listener(this.parts, this, id, socket));
  }

  /** Also ends the connections that arrived on it. */
  stopListening(attachmentId: string): void {
    this.listeners.get(attachmentId)?.close();
    this.listeners.delete(attachmentId);
  }

  attachmentBound(attachmentId: string): void {
    this.listeners.get(attachmentId)?.wake();
  }

  of(endpointId: string): Client[] {
    return [...(this.byEndpoint.get(endpointId) ?? [])];
  }

  all(): Client[] {
    return [...this.byEndpoint.values()].flatMap((clients) => [...clients]);
  }

  /** The engine has stopped serving a client. */
  failed(ringsId: number, reason: string): void {
    this.byRings.get(ringsId)?.disconnect(new Refusal('EIO', 'rings_failed', `the client was cut off: ${reason}`));
  }

  /** Resolves once these clients are disconnected and freed. */
  async disconnect(clients: Client[]): Promise<void> {
    for (const client of clients) client.disconnect();
    await Promise.all(clients.map((client) => this.leaving.get(client)));
  }

  async close(): Promise<void> {
    for (const id of this.listeners.keys()) this.stopListening(id);
    await Promise.all(this.leaving.values());
  }

  joined(client: Client): void {
    this.byEndpoint.set(client.endpointId, (this.byEndpoint.get(client.endpointId) ?? new Set()).add(client));
  }

  left(client: Client, freed: Promise<void>): void {
    const forget = (): void => {
      this.leaving.delete(client);
      const clients = this.byEndpoint.get(client.endpointId);
      clients?.delete(client);
      if (clients?.size === 0) this.byEndpoint.delete(client.endpointId);
    };
    this.leaving.set(client, freed.then(forget));
  }

  private addCommands(): void {
    const { table, addon } = this.parts;
    table.add(hello, () => {
      throw new Refusal('EPROTO', 'out_of_order', 'this connection has already said hello');
    });
    table.add(queryEndpoint, (_, { client: { endpoint } }) => ({
      deviceName: endpoint.deviceName,
      nodeGuid: Buffer.from(endpoint.nodeGuid, 'hex'),
      memoryMode: MemoryMode[endpoint.memory],
      dataPath: DataPath[endpoint.dataPath],
    }));
    table.add(openRings, async (_, call) => {
      const { id, memoryFd, doorbellFd } = await call.client.openRings();
      call.sendDescriptor(memoryFd);
      call.sendDescriptor(doorbellFd);
      this.byRings.set(id, call.client);
      call.client.onClose(() => this.byRings.get(id) === call.client && this.byRings.delete(id));
      return { memoryBytes: BigInt(addon.sharedBytesPerClient) };
    });
    table.add(openContext, (_, { client }) => ({ context: client.openContext().handle }));
    table.add(closeContext, (_, { client, context }) => client.closeContext(context));
  }
}
