import fc from 'fast-check';
import { afterEach, beforeEach, describe, expect, it, vi } from 'vitest';
import { ConnectionManager } from '../../router/cm/manager.js';
import { parametersToWire } from '../../router/cm/messages.js';
import { CmEventType, PortSpace } from '../../router/protocol/commands/cm.js';
import { Refusal } from '../../router/protocol/refusal.js';
import { gidOf } from '../../src/common/addresses.js';
import { FUZZ_TIMEOUT_MS, fuzzRuns } from '../support/fuzz.js';

const HANDSHAKE_MS = 30_000;
const LISTENER = 1000;
const PORT = 7;
const EVENT_NAMES = Object.fromEntries(Object.entries(CmEventType).map(([name, value]) => [value, name]));
const address = (ip: string, port: number) => ({ ip: Buffer.from(gidOf(ip)), port });
const parameters = parametersToWire(undefined, 0);

/** Two routers with a process each. Messages keep their order, and wait until the test delivers them. */
function createWorld(datagram: boolean) {
  const endpoints = [0, 1].map((index) => ({
    id: `ep${index}`,
    tenant: 't',
    host: `${index}`,
    addresses: [`10.0.0.${index + 1}`],
  }));
  const hosts = endpoints.map((endpoint, index) => {
    const other = endpoints[1 - index];
    const host = {
      charged: 0,
      inbox: [],
      events: new Map(),
      receive: undefined,
      lose: undefined,
      manager: undefined,
      session: {
        endpoint,
        ids: new Map(),
        lastIncomingHandle: 0,
        report: ({ id, type }) => host.events.set(id, [...(host.events.get(id) ?? []), EVENT_NAMES[type]]),
      },
    };
    host.manager = new ConnectionManager({
      peers: {
        self: endpoint.host,
        notify: (to, _, notice) => hosts[to].inbox.push(notice),
        handle: (_, handler) => {
          host.receive = (notice) => handler(notice, other.host);
        },
        onHostLost: (listener) => {
          host.lose = () => listener(other.host);
        },
      },
      registry: {
        endpoint: () => endpoint,
        policy: { objection: () => undefined },
        resolver: {
          resolve: (_, ip, sourceIp) => ({ ...other, endpointId: other.id, ip, sourceIp }),
          resolvesTo: () => true,
          mistakenFor: () => undefined,
        },
      },
      chargeId: () => {
        host.charged++;
        return () => host.charged--;
      },
      handshakeMs: HANDSHAKE_MS,
    });
    return host;
  });
  const space = { portSpace: PortSpace.ib, datagram, firstEphemeral: 100, lastEphemeral: 199 };
  const binding = (port: number) => ({ local: address('0.0.0.0', port), ...space });
  const deliverAll = () => {
    while (hosts.some(({ inbox }) => inbox.length > 0)) {
      for (const host of hosts) for (const notice of host.inbox.splice(0)) host.receive(notice);
    }
  };
  return { hosts, binding, deliverAll };
}

const CALLS = {
  connect: (manager, session, id) => manager.connect(session, id, parameters),
  take: (manager, session, id) => manager.take(session, LISTENER, id),
  accept: (manager, session, id) => manager.accept(session, id, parameters),
  reject: (manager, session, id) => manager.reject(session, id, parameters, false),
  establish: (manager, session, id) => manager.establish(session, id),
  disconnect: (manager, session, id) => manager.disconnect(session, id),
  destroy: (manager, session, id) => manager.destroy(session, id),
};

const weighted = (weights: Record<string, number>) =>
  fc.oneof(...Object.entries(weights).map(([name, weight]) => ({ arbitrary: fc.constant(name), weight })));
const action = fc.record({
  kind: weighted({
    deliver: 30,
    progress: 30,
    connect: 2,
    take: 3,
    accept: 2,
    reject: 3,
    establish: 2,
    disconnect: 5,
    destroy: 4,
    wait: 2,
    lose: 1,
  }),
  side: fc.nat(1),
  pick: fc.nat(3),
});

/** What a well-behaved program does next. */
const NEXT_CALL = { resolved: 'connect', requested: 'accept', responded: 'establish' };

const FAILED = '( (rejected|unreachable))?';
const ENDED = '( disconnected( timewaitExit)?)?';
const LEGAL_EVENTS = new RegExp(
  `^(addrResolved(${FAILED}| established| connectResponse(${FAILED}|${ENDED}))|connectRequest(${FAILED}|( established)?${ENDED}))$`,
);

describe('the state machine, under any order of calls, messages, timeouts and losses', () => {
  beforeEach(() => void vi.useFakeTimers());
  afterEach(() => void vi.useRealTimers());

  it('gives only legal event sequences, leaves no attempt hanging, and frees everything', {
    timeout: FUZZ_TIMEOUT_MS,
  }, async () => {
    const outcomes = new Set();
    const property = fc.asyncProperty(
      fc.boolean(),
      fc.integer({ min: 1, max: 3 }),
      fc.array(action, { maxLength: 80, size: 'max' }),
      async (datagram, backlog, actions) => {
        const { hosts, binding, deliverAll } = createWorld(datagram);
        const [client, server] = hosts;
        server.manager.bind(server.session, LISTENER, binding(PORT));
        server.manager.listen(server.session, LISTENER, backlog);
        for (const id of [1, 2, 3]) {
          // The library makes this event from the reply.
          if (client.manager.resolve(client.session, id, address('10.0.0.2', PORT), 1000, binding(0)))
            client.events.set(id, ['addrResolved']);
        }

        for (const { kind, side, pick } of actions) {
          const host = hosts[side];
          const ids = [...host.session.ids.values()];
          const id = ids[pick % ids.length];
          const call = CALLS[kind === 'progress' ? NEXT_CALL[id?.state] : kind];
          if (kind === 'deliver' && host.inbox.length > 0) host.receive(host.inbox.shift());
          if (kind === 'wait') vi.advanceTimersByTime(HANDSHAKE_MS / 2);
          if (kind === 'lose') host.lose();
          try {
            if (call && id) call(host.manager, host.session, id.handle);
          } catch (error) {
            if (!(error instanceof Refusal)) throw error;
          }
          expect([...server.session.ids.values()].filter(({ origin }) => origin).length).toBeLessThanOrEqual(backlog);
        }

        for (let round = 0; round < 3; round++) {
          deliverAll();
          vi.advanceTimersByTime(HANDSHAKE_MS);
        }
        // After the passive side's rdma_notify no timer runs, and only the active program can go on.
        for (const { state, handle } of client.session.ids.values()) {
          if (state === 'responded') client.manager.establish(client.session, handle);
        }
        deliverAll();
        const states = hosts.map(({ session }) => [...session.ids.values()].map(({ state }) => state));
        for (const state of ['connecting', 'responded', 'requested', 'accepted', 'disconnecting'])
          expect(states.flat()).not.toContain(state);
        const [active, passive] = states.map((list) => list.filter((state) => state === 'established').length);
        expect(active).toBe(passive);
        for (const events of hosts.flatMap((host) => [...host.events.values()])) {
          expect(events.join(' ')).toMatch(LEGAL_EVENTS);
          outcomes.add(events.join(' '));
        }

        for (const { manager, session } of hosts) manager.closeSession(session);
        deliverAll();
        expect(hosts.map(({ charged, session }) => [charged, session.ids.size])).toEqual([
          [0, 0],
          [0, 0],
        ]);
        expect(vi.getTimerCount()).toBe(0);
        server.manager.bind(server.session, LISTENER, binding(PORT));
      },
    );
    await fc.assert(property, fuzzRuns(600));
    expect(outcomes).toContain('connectRequest established disconnected timewaitExit');
    expect(outcomes).toContain('addrResolved connectResponse rejected');
    expect(outcomes).toContain('addrResolved unreachable');
  });
});
