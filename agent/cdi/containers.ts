/** Ties attachments to containers by labels, so that the hooks keep no state of their own. */
import { createHash } from 'node:crypto';
import { readFileSync, statSync } from 'node:fs';
import type { RestClient } from '../../src/common/rest-client.js';
import type { AttachmentView } from '../../src/common/schemas.js';

/** A digest of the bundle's path, which is one container's for as long as that exists. */
export const BUNDLE_LABEL = 'verbway.dev/bundle';
export const PROCESS_LABEL = 'verbway.dev/process';

export function digestOf(text: string): string {
  return createHash('sha256').update(text).digest('hex').slice(0, 32);
}

/** The process's files in /proc vanish at any time. */
export function readProcessFile(pid: number, name: string): string | undefined {
  try {
    return readFileSync(`/proc/${pid}/${name}`, 'utf8');
  } catch {
    return undefined;
  }
}

function pidNamespace(): string {
  return String(statSync('/proc/self/ns/pid').ino);
}

/** Names a live process in a way that a reused pid does not match. */
export function identityOf(pid: number): string | undefined {
  const status = readProcessFile(pid, 'stat');
  const startTime = status?.slice(status.lastIndexOf(')') + 2).split(' ')[19];
  return startTime && `${pidNamespace()}:${pid}:${startTime}`;
}

/** Undefined unless the process is alive and in our PID namespace. */
export function pidOf(identity: string | undefined): number | undefined {
  const pid = Number(identity?.split(':')[1]);
  return identity !== undefined && identityOf(pid) === identity ? pid : undefined;
}

function hasEnded(identity: string | undefined): boolean {
  return identity?.split(':')[0] === pidNamespace() && pidOf(identity) === undefined;
}

/** Deletes the attachments that `doomed` picks, and returns the others. */
export async function removeAttachments(
  client: RestClient,
  doomed: (labels: AttachmentView['labels']) => boolean,
): Promise<AttachmentView[]> {
  const kept: AttachmentView[] = [];
  for (const attachment of await client.listAttachments()) {
    if (doomed(attachment.labels)) await client.deleteAttachment(attachment.id);
    else kept.push(attachment);
  }
  return kept;
}

/** A container that stopped while the router was down has left its attachment, and its addresses, behind. */
export function removeEndedContainers(client: RestClient): Promise<AttachmentView[]> {
  return removeAttachments(client, (labels) => hasEnded(labels[PROCESS_LABEL]));
}
