/** The start of a link's TCP connection: the dialling router shows a ticket, and the listener reads it. */
import { type AddressInfo, createServer, isIP, type Server, Socket } from 'node:net';
import { loadAddon } from '../engine/addon.js';
import { cannotListen } from './peer-server.js';
import { hostPort } from './protocol.js';

export const TICKET_BYTES = 32;
const TICKET_TIMEOUT_MS = 5000;
const MAX_STRANGERS = 512;
/** TCP repeats a lost SYN only after a second, so further attempts start meanwhile. */
const DIAL_INTERVAL_MS = 200;
const DIAL_ATTEMPTS = 5;
const DIAL_TIMEOUT_MS = 1500;

/** Node has no public way to a socket's descriptor. */
export function descriptorOf(socket: Socket | Server): number {
  return (socket as unknown as { _handle: { fd: number } })._handle.fd;
}

/**
 * BBR, the default on some hosts, pauses to probe and paces with timers. A connection that began with it stays paced
 * under any other algorithm, so this comes before the handshake.
 */
function avoidBbr<T extends Socket | Server>(socket: T): T {
  loadAddon().preferCubic(descriptorOf(socket));
  return socket;
}

/** Calls `onTicket` with what each connection shows. The socket is closed afterwards, so duplicate its descriptor. */
export async function listenForLinks(
  address: string,
  port: number,
  onTicket: (ticket: string, socket: Socket) => void,
): Promise<{ port: number; close(): void }> {
  const strangers = new Set<Socket>();
  const server = createServer((socket) => {
    // The oldest goes, so that idle connections cannot lock a router out.
    if (strangers.size >= MAX_STRANGERS) {
      const [oldest] = strangers;
      strangers.delete(oldest as Socket);
      oldest?.destroy();
    }
    strangers.add(socket);
    const timer = setTimeout(() => socket.destroy(), TICKET_TIMEOUT_MS);
    let received = Buffer.alloc(0);
    socket.on('error', () => {});
    socket.on('close', () => {
      clearTimeout(timer);
      strangers.delete(socket);
    });
    socket.on('data', (bytes: Buffer) => {
      received = Buffer.concat([received, bytes]);
      if (received.length < TICKET_BYTES) return;
      onTicket(received.toString('hex'), socket);
      socket.destroy();
    });
  });
  await new Promise<void>((resolve, reject) => {
    server.on('error', (error) => reject(cannotListen(hostPort(address, port), '--link-port', error)));
    server.listen({ host: address, port }, resolve);
  });
  avoidBbr(server);
  const close = (): void => {
    server.close();
    for (const socket of strangers) socket.destroy();
  };
  return { port: (server.address() as AddressInfo).port, close };
}

/** A connected socket that Node never reads from, so that the engine gets every byte. */
export function dial(host: string, port: number): Promise<Socket> {
  return new Promise((resolve, reject) => {
    const attempts: Socket[] = [];
    const settle = (outcome: Socket | Error): void => {
      clearInterval(repeat);
      clearTimeout(timeout);
      for (const socket of attempts) if (socket !== outcome) socket.destroy();
      if (outcome instanceof Socket) resolve(outcome);
      else reject(outcome);
    };
    const attempt = (): void => {
      if (attempts.length >= DIAL_ATTEMPTS) return;
      try {
        const socket = new Socket({ fd: loadAddon().tcpSocket(isIP(host)), readable: false }).on('error', settle);
        attempts.push(avoidBbr(socket));
        socket.connect({ host, port }, () => settle(socket));
      } catch (error) {
        settle(error as Error);
      }
    };
    const repeat = setInterval(attempt, DIAL_INTERVAL_MS).unref();
    const late = (): void => settle(new Error(`${hostPort(host, port)} does not answer`));
    const timeout = setTimeout(late, DIAL_TIMEOUT_MS).unref();
    attempt();
  });
}

export function showTicket(socket: Socket, ticket: string): Promise<void> {
  return new Promise((resolve, reject) => {
    socket.write(Buffer.from(ticket, 'hex'), (error) => (error ? reject(error) : resolve()));
  });
}
