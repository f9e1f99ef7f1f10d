/** The data links to other routers: how those in use are doing, and whether a new one could be made. */
import { Type } from 'typebox';
import { messageOf } from '../../src/common/errors.js';
import { fault, ok, warning } from '../../src/common/findings.js';
import { type Finding, LinkTrial, type PeerView } from '../../src/common/report-schemas.js';
import { formatRoundTrip } from '../../src/common/round-trip.js';
import type { LinkStatus } from '../cluster/links.js';
import { peerMethod } from '../cluster/peers.js';
import type { ObservedParts } from './parts.js';

type Sources = Pick<ObservedParts, 'peers' | 'store' | 'cluster'>;

const TRY_LINK = peerMethod('link.try', Type.Object({ to: Type.String({ maxLength: 1024 }) }), LinkTrial);
/** Longer than all the steps of a probe together. */
const TRIAL_TIMEOUT_MS = 15_000;
const WORST_FIRST = ['down', 'connecting', 'up'] as const;

function summarize(host: string, links: LinkStatus[]): PeerView {
  const state = WORST_FIRST.find((one) => links.some((link) => link.state === one)) ?? 'idle';
  const up = links.filter((link) => link.state === 'up');
  const roundTrips = up.flatMap(({ roundTripSeconds }) => roundTripSeconds ?? []);
  return {
    host,
    state,
    links: links.length,
    carriers: [...new Set(up.map(({ carrier }) => carrier))].sort(),
    roundTripSeconds: roundTrips.length > 0 ? Math.min(...roundTrips) : undefined,
    reconnections: links.reduce((sum, { reconnections }) => sum + reconnections, 0),
    error: links.find((link) => link.state !== 'up' && link.lastError)?.lastError,
  };
}

/** Every other router in the store, and those without a lease that still have a link. It sends nothing. */
export async function describePeers({ peers, store, cluster }: Sources): Promise<PeerView[]> {
  const byHost = new Map<string, LinkStatus[]>([...store.hosts().keys()].map((host) => [host, []]));
  for (const link of (await cluster?.links.status()) ?? []) {
    const { host } = link.target;
    if (byHost.has(host)) byHost.get(host)?.push(link);
    else if (link.state === 'up') byHost.set(host, [link]);
  }
  byHost.delete(peers.self);
  return [...byHost]
    .sort(([a], [b]) => a.localeCompare(b, 'en', { numeric: true }))
    .map(([host, links]) => summarize(host, links));
}

export function answerLinkTrials(parts: Sources): void {
  parts.peers.handle(TRY_LINK, async ({ to }) => {
    const ends = { from: parts.peers.self, to };
    try {
      const { cluster } = parts;
      if (!cluster) throw new Error('this router is in no cluster');
      return { ...ends, ...(await cluster.links.probe(to)) };
    } catch (error) {
      return { ...ends, error: messageOf(error) };
    }
  });
}

/** Has two routers connect to each other's data port. The first trial is in the direction that links are dialled. */
export function tryLink({ peers }: Sources, one: string, other: string): Promise<LinkTrial[]> {
  const [dialler, listener] = one < other ? [one, other] : [other, one];
  const attempt = (from: string, to: string): Promise<LinkTrial> =>
    peers.request(from, TRY_LINK, { to }, TRIAL_TIMEOUT_MS).then(
      (trial) => ({ ...trial, from, to }),
      (error: unknown) => ({ from, to, error: messageOf(error) }),
    );
  return Promise.all([attempt(dialler, listener), attempt(listener, dialler)]);
}

function cureFor({ store }: Sources, { from, to, error = '' }: LinkTrial): string {
  if (error.includes('--link-security')) return 'restart one of them with the same --link-security as the other';
  if (error.includes('link version')) return 'finish the upgrade';
  const { address, linkPort } = store.hosts().get(to) ?? {};
  return `let TCP from ${from} reach port ${linkPort} of ${address ?? to}: see the firewalls on both hosts and between them`;
}

export function checkLink(sources: Sources, [used, unused]: LinkTrial[]): Finding[] {
  if (!used) return [];
  const subject = `link ${used.from} to ${used.to}`;
  if (used.error !== undefined) return [fault(subject, `cannot be opened: ${used.error}`, cureFor(sources, used))];
  const opens = ok(subject, `opens, with a round trip of ${formatRoundTrip(used.roundTripSeconds ?? 0)}`);
  if (unused?.error === undefined) return [opens];
  const detail = `${unused.error}; only a router whose id sorts before ${unused.to} needs that port`;
  return [opens, warning(`link ${unused.from} to ${unused.to}`, detail, cureFor(sources, unused))];
}

/** For links that fail although a new connection can be made. */
export function checkLinksInUse({ host, state, error }: PeerView): Finding[] {
  if (state !== 'down') return [];
  return [fault(`links with ${host}`, `one that is in use is down: ${error}`, 'see the log of both routers')];
}
