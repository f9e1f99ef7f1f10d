/** From a ticket to a connection that an engine can take over. It reads no byte that is meant for the engine. */
import { randomBytes } from 'node:crypto';
import { closeSync, readSync, writeSync } from 'node:fs';
import type { Socket } from 'node:net';
import { type Static, Type } from 'typebox';
import { loadAddon } from '../engine/addon.js';
import type { TlsSession } from '../engine/links.js';
import { descriptorOf, dial, showTicket, TICKET_BYTES } from './link-sockets.js';
import { hostPort } from './protocol.js';

const KEY_BYTES = 32;
const OPENING_TIMEOUT_MS = 3000;
/** The listener's answer to a valid ticket. */
const WELCOME = 0x57;

const hex = (bytes: number) => Type.String({ pattern: `^[0-9a-f]{${2 * bytes}}$` });

/** Good for one connection. The ticket crosses the data port in the clear; the key, which is for TLS, never does. */
export const Pass = Type.Object({ ticket: hex(TICKET_BYTES), key: Type.Optional(hex(KEY_BYTES)) });
export type Pass = Static<typeof Pass>;

export function newPass(encrypted: boolean): Pass {
  const ticket = randomBytes(TICKET_BYTES).toString('hex');
  return encrypted ? { ticket, key: randomBytes(KEY_BYTES).toString('hex') } : { ticket };
}

/** Its descriptor is non-blocking, and is closed when the function that it was given to has settled. */
export interface OpenConnection {
  /** The same at both ends, and for no other connection. */
  readonly ticket: string;
  readonly fd: number;
  readonly dialled: boolean;
  readonly tls: TlsSession | undefined;
}

type Use<T> = (connection: OpenConnection) => Promise<T>;

/** Rejects with `lateness` if the descriptor is not ready by `deadline`, a time of `performance.now()`. */
export function whenReady(fd: number, wanted: 'read' | 'write', deadline: number, lateness: string): Promise<void> {
  return new Promise((resolve, reject) => {
    const settle = (error?: Error): void => {
      clearTimeout(timer);
      watcher.close();
      if (error) reject(error);
      else resolve();
    };
    const watcher = loadAddon().watch(fd, () => settle());
    watcher.want(wanted === 'read', wanted === 'write');
    const timer = setTimeout(() => settle(new Error(lateness)), Math.max(deadline - performance.now(), 0)).unref();
  });
}

/** The listener is TLS's client, so that nothing follows the ticket while Node is reading that. */
async function shakeHands(fd: number, { ticket, key }: Pass, dialled: boolean): Promise<OpenConnection> {
  if (key === undefined) return { ticket, fd, dialled, tls: undefined };
  const addon = loadAddon();
  const deadline = performance.now() + OPENING_TIMEOUT_MS;
  const tls = addon.startTls(fd, Buffer.from(key, 'hex'), !dialled);
  for (let wanted = addon.stepTls(tls); wanted !== 'done'; wanted = addon.stepTls(tls)) {
    await whenReady(fd, wanted, deadline, 'the peer did not finish the TLS handshake');
  }
  return { ticket, fd, dialled, tls };
}

async function withDescriptor<T>(socket: Socket, use: (fd: number) => Promise<T>): Promise<T> {
  let fd: number;
  try {
    fd = loadAddon().duplicate(descriptorOf(socket.setNoDelay()));
  } finally {
    socket.destroy();
  }
  try {
    return await use(fd);
  } finally {
    closeSync(fd);
  }
}

/** `takePass` is called once the port has answered, so that a pass is not spent on a network that is down. */
export async function openConnection<T>(address: string, port: number, takePass: () => Pass, use: Use<T>): Promise<T> {
  const socket = await dial(address, port);
  const pass = takePass();
  await showTicket(socket, pass.ticket);
  return withDescriptor(socket, async (fd) => {
    const place = hostPort(address, port);
    await whenReady(fd, 'read', performance.now() + OPENING_TIMEOUT_MS, `${place} does not answer the ticket`);
    const answer = Buffer.alloc(1);
    if (readSync(fd, answer) !== 1 || answer[0] !== WELCOME) throw new Error(`${place} refused the ticket`);
    return use(await shakeHands(fd, pass, true));
  });
}

/** For a socket that has shown the pass's ticket. */
export function acceptConnection<T>(socket: Socket, pass: Pass, use: Use<T>): Promise<T> {
  return withDescriptor(socket, async (fd) => {
    writeSync(fd, Buffer.of(WELCOME));
    return use(await shakeHands(fd, pass, false));
  });
}
