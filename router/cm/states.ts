/** The life of an rdma_cm id, as one table. It does no I/O: `manager.ts` carries out what a step says. */
import type { CmEventType } from '../protocol/commands/cm.js';

export type State =
  | 'bound'
  | 'listening'
  | 'resolving'
  | 'resolved'
  /** Active side: the request is on its way, or waits at the listener. */
  | 'connecting'
  /** Active side: accepted, and the program is readying its QP. */
  | 'responded'
  /** Passive side: being checked, or waiting for room in the backlog. The program knows nothing of it. */
  | 'held'
  /** Passive side: the program has yet to accept or reject. */
  | 'requested'
  | 'accepted'
  | 'established'
  /** This side has disconnected, and waits for the other to do the same. */
  | 'disconnecting'
  /** The other side has disconnected, and this one has yet to. */
  | 'hungUp'
  | 'timewait'
  | 'disconnected'
  /** The attempt failed, or was a datagram lookup and is answered. */
  | 'finished'
  | 'destroyed';

/**
 * What one side of a connection tells the other. `answer` accepts a datagram lookup, which needs no `ready`. After a
 * restart, `check` asks for `unreachable` if the other side is no longer there.
 */
export const MESSAGES = [
  'request',
  'response',
  'answer',
  'ready',
  'refusal',
  'hangup',
  'unreachable',
  'check',
] as const;
export type Message = (typeof MESSAGES)[number];

export type Call = 'listen' | 'resolve' | 'connect' | 'accept' | 'acceptLookup' | 'reject' | 'establish' | 'disconnect';

export type Input =
  | Call
  | 'destroy'
  | `peer:${Exclude<Message, 'request'>}`
  /** The address is resolved in time for the command's reply, or later. */
  | 'known'
  | 'found'
  | 'notFound'
  /** There is room in the backlog. */
  | 'admit'
  | 'timeout'
  /** In place of `connect`, when policy does not allow it. */
  | 'forbid'
  /** The peer's router has gone, or policy now forbids the connection. */
  | 'sever';

/** The InfiniBand CM's reject reasons, which are the status of a REJECTED event. */
export const RejectReason = { noResources: 3, timeout: 4, noListener: 8, consumer: 28, unsupportedOption: 35 } as const;

export interface Step {
  readonly next: State;
  readonly send?: Message;
  /** The reason of a `refusal`, unless the program gave one. */
  readonly reason?: number;
  readonly event?: keyof typeof CmEventType;
}

/** States that end by themselves, with a `timeout` input. */
export const TIMERS: Partial<Record<State, 'handshake' | 'timewait'>> = {
  connecting: 'handshake',
  held: 'handshake',
  accepted: 'handshake',
  disconnecting: 'handshake',
  timewait: 'timewait',
};

const destroy: Step = { next: 'destroyed' };
const refused: Step = { next: 'finished', event: 'rejected' };
const unreachable: Step = { next: 'finished', event: 'unreachable' };
const severed: Step = { ...unreachable, send: 'unreachable' };
const timedOut: Step = { ...unreachable, send: 'refusal', reason: RejectReason.timeout };
const reject: Step = { next: 'finished', send: 'refusal', reason: RejectReason.consumer };
const abandon: Step = { ...reject, next: 'destroyed' };
const hangUp: Step = { next: 'disconnecting', send: 'hangup' };
const hungUp: Step = { next: 'hungUp', event: 'disconnected' };
const ended: Step = { next: 'timewait', event: 'disconnected' };

/**
 * A call that is missing from a state is refused, and any other missing input has crossed a later one and is dropped.
 * Where a call merely lost a race with the peer it succeeds, since the event that explains it is already queued.
 */
const TABLE: Record<State, Partial<Record<Input, Step>>> = {
  bound: { listen: { next: 'listening' }, resolve: { next: 'resolving' }, destroy },
  listening: { destroy },
  resolving: {
    known: { next: 'resolved' },
    found: { next: 'resolved', event: 'addrResolved' },
    notFound: { next: 'bound', event: 'addrError' },
    destroy,
  },
  resolved: { connect: { next: 'connecting', send: 'request' }, forbid: unreachable, destroy },
  connecting: {
    'peer:response': { next: 'responded', event: 'connectResponse' },
    'peer:answer': { next: 'finished', event: 'established' },
    'peer:refusal': refused,
    'peer:unreachable': unreachable,
    disconnect: { next: 'connecting' },
    timeout: timedOut,
    sever: severed,
    destroy: { ...abandon, reason: RejectReason.timeout },
  },
  responded: {
    establish: { next: 'established', send: 'ready' },
    reject,
    disconnect: hangUp,
    'peer:refusal': refused,
    'peer:hangup': hungUp,
    'peer:unreachable': unreachable,
    sever: severed,
    destroy: abandon,
  },
  held: {
    admit: { next: 'requested', event: 'connectRequest' },
    'peer:refusal': destroy,
    'peer:unreachable': destroy,
    timeout: { next: 'destroyed', send: 'unreachable' },
    sever: { next: 'destroyed', send: 'unreachable' },
    destroy: { ...abandon, reason: RejectReason.noListener },
  },
  requested: {
    accept: { next: 'accepted', send: 'response' },
    acceptLookup: { next: 'finished', send: 'answer' },
    reject,
    disconnect: { next: 'requested' },
    'peer:refusal': refused,
    'peer:unreachable': unreachable,
    sever: severed,
    destroy: abandon,
  },
  accepted: {
    'peer:ready': { next: 'established', event: 'established' },
    establish: { next: 'established', event: 'established' },
    reject,
    disconnect: hangUp,
    'peer:refusal': refused,
    'peer:hangup': hungUp,
    'peer:unreachable': unreachable,
    timeout: timedOut,
    sever: severed,
    destroy: abandon,
  },
  established: {
    establish: { next: 'established' },
    disconnect: hangUp,
    'peer:hangup': hungUp,
    'peer:refusal': ended,
    'peer:unreachable': ended,
    sever: { ...ended, send: 'hangup' },
    destroy: { next: 'destroyed', send: 'hangup' },
  },
  disconnecting: {
    establish: { next: 'disconnecting' },
    disconnect: { next: 'disconnecting' },
    'peer:hangup': ended,
    'peer:refusal': ended,
    'peer:unreachable': ended,
    timeout: ended,
    sever: ended,
    destroy,
  },
  hungUp: {
    establish: { next: 'hungUp' },
    disconnect: { next: 'timewait', send: 'hangup' },
    sever: { next: 'timewait', send: 'hangup' },
    destroy: { next: 'destroyed', send: 'hangup' },
  },
  timewait: {
    establish: { next: 'timewait' },
    disconnect: { next: 'timewait' },
    timeout: { next: 'disconnected', event: 'timewaitExit' },
    destroy,
  },
  disconnected: { establish: { next: 'disconnected' }, disconnect: { next: 'disconnected' }, destroy },
  finished: { disconnect: { next: 'finished' }, destroy },
  destroyed: {},
};

export function step(state: State, input: Input): Step | undefined {
  return TABLE[state][input];
}

/** Whether an id in this state still has business with its peer. */
export function hasPeer(state: State): boolean {
  return TABLE[state].sever !== undefined;
}
