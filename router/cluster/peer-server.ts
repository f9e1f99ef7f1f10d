import { Server, ServerCredentials, type ServerDuplexStream, status } from '@grpc/grpc-js';
import { messageOf, VerbwayError } from '../../src/common/errors.js';
import type { Certificates } from './certificates.js';
import type { Envelope } from './peers.js';
import { type Batch, CHANNEL_OPTIONS, DELIVER, hostPort, type Opening, type Receipt } from './protocol.js';

const RECEIPT_DELAY_MS = 100;
const KINDS: ReadonlySet<unknown> = new Set(['REQUEST', 'NOTICE', 'REPLY', 'REFUSAL']);

/** How far one session's messages have got. It outlives the session's streams. */
export interface Inbox {
  nextSequence: number;
  /** False once the session is over. */
  deliver(envelope: Envelope): boolean;
}

/** Throws to refuse the stream. */
export type Admit = (opening: Opening, firstSequence: number) => Promise<Inbox>;

class RenewableCredentials extends ServerCredentials {
  constructor(certificates: Certificates) {
    const minVersion = 'TLSv1.3';
    super({ requestCert: true, rejectUnauthorized: true }, { ...certificates.files, minVersion });
    certificates.onRenewal((files) => this.updateSecureContextOptions({ ...files, minVersion }));
  }

  _equals(other: ServerCredentials): boolean {
    return this === other;
  }
}

async function serve(stream: ServerDuplexStream<Batch, Receipt>, admit: Admit): Promise<void> {
  let inbox: Inbox | undefined;
  let receiptTimer: NodeJS.Timeout | undefined;
  const sendReceipt = (): void => {
    receiptTimer = undefined;
    if (inbox && stream.writable) stream.write({ nextSequence: inbox.nextSequence });
  };
  try {
    for await (const batch of stream.iterator({ destroyOnReturn: false }) as AsyncIterable<Batch>) {
      if (!inbox) {
        if (!batch.opening) throw new Error('the stream does not start with an opening');
        inbox = await admit(batch.opening, batch.sequence);
        sendReceipt();
      }
      if (batch.sequence > inbox.nextSequence) throw new Error(`message ${inbox.nextSequence} is missing`);
      for (const envelope of batch.envelopes.slice(inbox.nextSequence - batch.sequence)) {
        inbox.nextSequence++;
        if (KINDS.has(envelope.kind) && !inbox.deliver(envelope)) throw new Error('the session is over');
      }
      receiptTimer ??= setTimeout(sendReceipt, RECEIPT_DELAY_MS).unref();
    }
    stream.end();
  } catch (error) {
    stream.emit('error', { code: status.FAILED_PRECONDITION, details: messageOf(error) });
  }
  clearTimeout(receiptTimer);
}

/** Accepts the streams of routers that show a certificate from the cluster's authority. */
export async function listenForPeers(
  address: string,
  port: number,
  certificates: Certificates,
  admit: Admit,
): Promise<{ port: number; close(): void }> {
  const server = new Server({ ...CHANNEL_OPTIONS, 'grpc.max_concurrent_streams': 4 });
  const deliver = (stream: ServerDuplexStream<Batch, Receipt>): void => void serve(stream, admit);
  server.addService({ deliver: DELIVER }, { deliver });
  const where = hostPort(address, port);
  const bound = await new Promise<number>((resolve, reject) => {
    server.bindAsync(where, new RenewableCredentials(certificates), (error, chosen) => {
      if (error) reject(cannotListen(where, '--peer-port', error));
      else resolve(chosen);
    });
  });
  return { port: bound, close: () => server.forceShutdown() };
}

export function cannotListen(where: string, flag: string, cause: Error): VerbwayError {
  const cure = cause.message.includes('EADDRNOTAVAIL')
    ? '--advertise must be an address of this host'
    : `choose another ${flag}`;
  return new VerbwayError('invalid', `cannot listen for routers on ${where}: ${cause.message}; ${cure}`, { cause });
}
