/** An id as the next router finds it. */
import type { ClientRecord } from '../sessions/ledger.js';
import type { Id, Session } from './model.js';

const KIND = 'cmId';
export const SESSION_KEY = 'cm';

export interface SavedId extends Omit<Id, 'session' | 'releaseQuota' | 'timer' | 'backlog' | 'origin'> {
  backlogSize?: number | undefined;
  /** The handle of the listener whose backlog it is in. */
  listener?: number | undefined;
}

function describe({ session, releaseQuota, timer, backlog, origin, local, ...rest }: Id): SavedId {
  const { ip, port } = local;
  return { ...rest, local: { ip, port }, backlogSize: backlog?.size, listener: origin?.listener.handle };
}

export function saveSession(record: ClientRecord, session: Session): void {
  record.set(SESSION_KEY, () => session.lastIncomingHandle);
}

/** A request that its program has not been told of is left out: its sender repeats it. */
export function saveId(record: ClientRecord, id: Id): void {
  if (id.handle === 0) return;
  record.set(`${KIND}/${id.handle}`, () => (id.state === 'destroyed' ? undefined : describe(id)));
  if (id.state === 'requested') saveSession(record, id.session);
}

/** Listeners come before their requests. */
export function savedIds(record: ClientRecord): Iterable<SavedId> {
  return record.numbered<SavedId>(KIND).values();
}
