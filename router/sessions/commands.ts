import { identityOfDevice } from '../../src/common/devices.js';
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
import type { Endpoint } from '../registry/registry.js';
import type { Client } from './client.js';
import type { Rings } from './rings.js';
import type { CommandTable } from './table.js';

export function addSessionCommands(
  table: CommandTable,
  rings: Rings,
  deviceCountOf: (endpoint: Endpoint) => number,
  onOpened: (client: Client) => void,
): void {
  const refuseGreeting = (): never => {
    throw new Refusal('EPROTO', 'out_of_order', 'this connection has already said hello');
  };
  table.add(hello, refuseGreeting);
  table.add(helloAgain, refuseGreeting);
  table.add(queryEndpoint, ({ device }, { client: { endpoint } }) => {
    const { deviceName, nodeGuid } = identityOfDevice(endpoint, device);
    return {
      deviceName,
      nodeGuid: Buffer.from(nodeGuid, 'hex'),
      memoryMode: MemoryMode[endpoint.memory],
      dataPath: DataPath[endpoint.dataPath],
      deviceCount: deviceCountOf(endpoint),
    };
  });
  table.add(openRings, async (_, call) => {
    const { memoryFd, doorbellFd } = await rings.open(call.client);
    call.sendDescriptor(memoryFd);
    call.sendDescriptor(doorbellFd);
    onOpened(call.client);
    return { memoryBytes: BigInt(rings.bytesPerClient) };
  });
  table.add(openContext, ({ device }, { client }) => ({ context: client.openContext(device).handle }));
  table.add(closeContext, (_, { client, context }) => client.closeContext(context));
}
