import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { messageOf } from '../../../src/common/errors.js';
import type { Members } from './members.js';
import { MARKER_KEY } from './records.js';

/**
 * etcd keeps every old value until it is told to drop them, and stops taking writes when it is full. Each round drops
 * what was already history a round ago. Every router does so, which needs no leader.
 */
export async function keepCompacting(
  members: Members,
  seconds: number,
  signal: AbortSignal,
  log: Logger,
): Promise<void> {
  while (!signal.aborted) {
    const seen = await members.range({ key: Buffer.from(MARKER_KEY) }).catch(() => undefined);
    await sleep(seconds * 1000, undefined, { signal, ref: false }).catch(() => {});
    if (!seen || signal.aborted) continue;
    const { revision } = seen.header;
    await members
      .call((etcd, options) => etcd.kv.compact({ revision }, options))
      .catch((error: unknown) => {
        const isDone = signal.aborted || messageOf(error).includes('has been compacted');
        if (!isDone) log.warn(`cannot compact etcd: ${messageOf(error)}`);
      });
  }
}
