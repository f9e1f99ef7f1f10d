import { createServer } from 'node:net';
import { pino } from 'pino';
import type { HostRecord } from '../../router/store/store.js';

/** A logger whose lines a test can read. */
export function recordingLog() {
  const lines: string[] = [];
  return { lines, log: pino({ level: 'debug' }, { write: (line: string) => void lines.push(line) }) };
}

let runs = 0;
export function hostRecord(id: string): HostRecord {
  return { id, version: 'test', backend: 'soft', startedAt: new Date(++runs).toISOString() };
}

/** A loopback address of this process's own, so that no other program takes a port between a stop and a start. */
export const LOOPBACK = `127.${1 + ((process.pid >> 16) & 63)}.${(process.pid >> 8) & 255}.${process.pid & 255}`;

export function freePort() {
  return new Promise<number>((resolve, reject) => {
    const server = createServer().on('error', reject);
    server.listen(0, LOOPBACK, () => {
      const { port } = server.address() as { port: number };
      server.close(() => resolve(port));
    });
  });
}
