/** A process that returns after a restart sends again, in batches, the ordinary commands that made its objects. */
import { PROTOCOL_VERSION } from '../protocol/commands/command.js';
import { declaration, declare, finishReturn } from '../protocol/commands/session.js';
import { Refusal } from '../protocol/refusal.js';
import type { Client } from './client.js';
import type { RefusalLog } from './refusal-log.js';
import { Call, type CommandTable, decodeBody, malformed } from './table.js';

const DECLARATIONS_PER_TURN = 16;

interface Declared {
  command: number;
  context: number;
  handle: number;
  body: Buffer;
}

function* split(bytes: Buffer): Generator<Declared> {
  for (let start = 0; start < bytes.length; ) {
    if (start + declaration.size > bytes.length) throw malformed('a declaration is cut short');
    const { requestBytes, ...rest } = declaration.read(bytes, start, 'declaration');
    const bodyStart = start + declaration.size;
    start = bodyStart + requestBytes;
    yield { ...rest, body: bytes.subarray(bodyStart, start) };
  }
}

function requireReturning(client: Client): void {
  if (!client.isReturning) throw new Refusal('EINVAL', 'out_of_order', 'this process is not returning to the router');
}

export function addReturnCommands(table: CommandTable, refusals: Pick<RefusalLog, 'record'>): void {
  async function serve(client: Client, { command: code, context, handle, body }: Declared): Promise<void> {
    const { command, handler } = table.find(code, PROTOCOL_VERSION);
    if (command.descriptors.length > 0 || code === declare.code || code === finishReturn.code) {
      throw malformed(`${command.name} cannot be declared`);
    }
    const request = decodeBody(command, body);
    if (handle !== 0) client.skipToHandle(handle);
    try {
      await handler(request, new Call(client, command.inContext ? client.context(context) : undefined));
    } catch (error) {
      // Without one of its objects the process cannot go on, but it can without a route or a group.
      if (handle !== 0 || !(error instanceof Refusal)) throw error;
      // The others were posted, and the last router may have served them.
      if (command.inContext) {
        refusals.record({ tenant: client.tenant, endpoint: client.endpointId, command: command.name }, error);
      }
    }
  }

  table.add(declare, async ({ length, declarations }, { client }) => {
    requireReturning(client);
    let count = 0;
    for (const declared of split(declarations.subarray(0, length))) {
      if (++count % DECLARATIONS_PER_TURN === 0) await client.nextTurn();
      if (client.closed) return;
      await serve(client, declared);
    }
  });
  table.add(finishReturn, (_, { client }) => {
    requireReturning(client);
    client.finishReturn();
  });
}
