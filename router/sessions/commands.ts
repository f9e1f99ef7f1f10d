import {
  closeContext,
  DataPath,
  hello,
  helloAgain,
  MemoryMode,
  openContext,
  openRings,
  queryEndpoint,
} from '../protocol/commands/session.js';
import { Refusal } from '../protocol/refusal.js';
import type { Client } from './client.js';
import type { Rings } from './rings.js';
import type { CommandTable } from './table.js';

export function addSessionCommands(table: CommandTable, rings: Rings, onOpened: (client: Client) => void): void {
  const refuseGreeting = (): never => {
    throw new Refusal('EPROTO', 'out_of_order', 'this connection has already said hello');
  };
  table.add(hello, refuseGreeting);
  table.add(helloAgain, refuseGreeting);
  table.add(queryEndpoint, (_, { client: { endpoint } }) => ({
    deviceName: endpoint.deviceName,
    nodeGuid: Buffer.from(endpoint.nodeGuid, 'hex'),
    memoryMode: MemoryMode[endpoint.memory],
    dataPath: DataPath[endpoint.dataPath],
  }));
  table.add(openRings, async (_, call) => {
    const { memoryFd, doorbellFd } = await rings.open(call.client);
    call.sendDescriptor(memoryFd);
    call.sendDescriptor(doorbellFd);
    onOpened(call.client);
    return { memoryBytes: BigInt(rings.bytesPerClient) };
  });
  table.add(openContext, (_, { client }) => ({ context: client.openContext().handle }));
  table.add(closeContext, (_, { client, context }) => client.closeContext(context));
}
