import type { X509Certificate } from 'node:crypto';
import type { AddressInfo, Socket } from 'node:net';
import { createServer, type SecureContextOptions } from 'node:tls';
import { Server, ServerCredentials, type ServerDuplexStream, status } from '@grpc/grpc-js';
import { messageOf, VerbwayError } from '../../src/common/errors.js';
import type { Identity } from './identity.js';
import type { Envelope } from './peers.js';
import { type Batch, CHANNEL_OPTIONS, DELIVER, hostPort, type Opening, type Receipt } from './protocol.js';

const RECEIPT_DELAY_MS = 100;
const HANDSHAKE_TIMEOUT_MS = 5000;
const KINDS: ReadonlySet<unknown> = new Set(['REQUEST', 'NOTICE', 'REPLY', 'REFUSAL']);

/** How far one session's messages have got. It outlives the session's streams. */
export interface Inbox {
  nextSequence: number;
  /** False once the session is over. */
  deliver(envelope: Envelope): boolean;
}

/** Both throw to refuse. */
export interface Gate {
  /** Before a connection's first byte is read. */
  identify(certificate: X509Certificate): string;
  admit(certificate: X509Certificate, opening: Opening, firstSequence: number): Promise<Inbox>;
}

type Stream = ServerDuplexStream<Batch, Receipt>;

async function serve(stream: Stream, certificate: X509Certificate | undefined, gate: Gate): Promise<void> {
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
        if (!certificate) throw new Error('the connection has ended');
        inbox = await gate.admit(certificate, batch.opening, batch.sequence);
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

function contextOf({ own, authority }: Identity): SecureContextOptions {
  return { ...own, ca: authority ?? [], minVersion: 'TLSv1.3' };
}

/** Accepts other routers' streams. TLS ends here, as gRPC hides a certificate that no authority has signed. */
export async function listenForPeers(
  address: string,
  port: number,
  identity: Identity,
  gate: Gate,
): Promise<{ port: number; close(): void }> {
  const sockets = new Set<Socket>();
  /** By address and port, which is all that gRPC tells of a stream's connection. */
  const callers = new Map<string, X509Certificate>();
  const grpc = new Server({ ...CHANNEL_OPTIONS, 'grpc.max_concurrent_streams': 4 });
  const deliver = (stream: Stream): void => void serve(stream, callers.get(stream.getPeer()), gate);
  grpc.addService({ deliver: DELIVER }, { deliver });
  const injector = grpc.createConnectionInjector(ServerCredentials.createInsecure());

  const server = createServer({
    ...contextOf(identity),
    ALPNProtocols: ['h2'],
    handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
    noDelay: true,
    requestCert: true,
    rejectUnauthorized: identity.authority !== undefined,
  });
  identity.onChange(() => server.setSecureContext(contextOf(identity)));
  server.on('connection', (socket: Socket) => sockets.add(socket.on('close', () => sockets.delete(socket))));
  server.on('tlsClientError', (_error, socket) => socket.destroy());
  server.on('secureConnection', (socket) => {
    const caller = `${socket.remoteAddress}:${socket.remotePort}`;
    const certificate = socket.getPeerX509Certificate();
    try {
      if (!certificate) throw new Error('no certificate');
      gate.identify(certificate);
    } catch {
      socket.destroy();
      return;
    }
    callers.set(caller, certificate);
    socket.on('close', () => callers.get(caller) === certificate && callers.delete(caller));
    injector.injectConnection(socket);
  });
  const close = (): void => {
    server.close();
    grpc.forceShutdown();
    for (const socket of sockets) socket.destroy();
  };
  await new Promise<void>((resolve, reject) => {
    server.on('error', (error) => reject(cannotListen(hostPort(address, port), '--peer-port', error)));
    server.listen({ host: address, port }, resolve);
  });
  return { port: (server.address() as AddressInfo).port, close };
}

export function cannotListen(where: string, flag: string, cause: Error): VerbwayError {
  const cure = cause.message.includes('EADDRNOTAVAIL')
    ? '--advertise must be an address of this host'
    : `choose another ${flag}`;
  return new VerbwayError('invalid', `cannot listen for routers on ${where}: ${cause.message}; ${cure}`, { cause });
}
