// The rules for peers outside Verbway: the real connection manager and gateway, over a pretended kernel.
// test/hardware/outside.ts has the real kernel.
import { describe, expect, it } from 'vitest';
import { ConnectionManager } from '../../router/cm/manager.js';
import { parametersToWire } from '../../router/cm/messages.js';
import { Exposures } from '../../router/nic/exposures.js';
import { OutsideGateway } from '../../router/nic/gateway.js';
import { CmEventType, PortSpace } from '../../router/protocol/commands/cm.js';
import { QpType } from '../../router/protocol/constants.js';
import { Refusal } from '../../router/protocol/refusal.js';
import { Unreachable } from '../../router/registry/resolver.js';
import { gidOf } from '../../src/common/addresses.js';
import { settingsOf } from '../../src/common/tenant.js';
import { testScope } from '../support/vitest.js';

const [SERVER, OVERLAY_PEER] = ['192.0.2.9', '192.0.2.77'];
const [OWN_QP, SECOND_QP, FOREIGN_QP, PEER_QP] = [17, 18, 99, 500];
const ROUTE_RESOLVED = 2;
const RULES = {
  external: [{ cidr: '192.0.2.0/24', ports: [4420, 4421] }],
  published: [{ cidr: '192.0.2.0/25', port: 80, hostPort: 8080 }],
};
const EVENT_NAMES = Object.fromEntries(Object.entries(CmEventType).map(([name, value]) => [value, name]));
const address = (ip: string, port: number) => ({ ip: Buffer.from(gidOf(ip)), port });
const naming = (qpNum: number) => ({ ...parametersToWire(undefined, 0), qpNum });
const settle = () => new Promise(setImmediate);

function world(dataPath = 'nic', publishedPort = 0) {
  const endpoint = { id: 'ep', tenant: 'blue', host: 'here', addresses: ['10.0.0.1'], dataPath };
  const seen = { calls: [], events: [], refusals: [], exposed: new Set(), failed: [] };
  let settings = settingsOf(RULES);
  const qps = new Map(
    [OWN_QP, SECOND_QP, FOREIGN_QP].map((qpn) => {
      const endpointId = qpn === FOREIGN_QP ? 'another' : 'ep';
      return [qpn, { qpn, endpointId, tenant: 'blue', type: QpType.RC, fail: () => seen.failed.push(qpn) }];
    }),
  );
  const registry = {
    endpoint: () => endpoint,
    endpoints: () => [endpoint],
    tenant: (name) => (name === 'blue' ? { settings } : undefined),
    policy: { objection: () => undefined },
    resolver: {
      candidates: (_, ip) => (ip === OVERLAY_PEER ? [{}] : []),
      resolve(_, ip, sourceIp) {
        if (ip !== OVERLAY_PEER) throw new Unreachable('unknown_address', `no endpoint has ${ip}`);
        return { tenant: 'blue', endpointId: 'peer', host: 'there', ip, sourceIp };
      },
    },
  };
  const kernel = new Proxy({}, { get: (_, call) => () => seen.calls.push(call) && 1 });
  const gateway = new OutsideGateway({
    cm: () => kernel,
    registry,
    port: () => ({ device: 'nic0', number: 1, address: { gid: '0'.repeat(32), ethernet: false } }),
    marksOf: () => ({ dscp: 26 }),
    findQp: (qpn) => qps.get(qpn),
    expose: ({ qpn }) => seen.exposed.add(qpn),
    publicationOf: () => ({ tenant: 'blue', hostPort: 8080 }),
    async checkNotPublished({ port }) {
      if (port === publishedPort) throw new Refusal('EHOSTUNREACH', 'published_port', 'a published port');
    },
    noteFailure: (_, { message }) => seen.refusals.push(message),
    log: { debug: () => {} },
  });
  const manager = new ConnectionManager({
    peers: { self: 'here', notify: (host) => seen.calls.push(`notify ${host}`), handle() {}, onHostLost() {} },
    registry,
    gateway,
    refresh: async () => {},
    cutQp() {},
    chargeId: () => () => {},
    noteFailure: (_, __, { message }) => seen.refusals.push(message),
    handshakeMs: 30_000,
  });
  const session = {
    endpoint,
    ids: new Map(),
    lastIncomingHandle: 0,
    report: ({ type }) => seen.events.push(EVENT_NAMES[type]),
  };
  const binding = (port: number) => ({
    local: address('0.0.0.0', port),
    portSpace: PortSpace.tcp,
    datagram: false,
    firstEphemeral: 100,
    lastEphemeral: 199,
  });
  const fromKernel = async (type: number, ip = SERVER) => {
    const path = { destinationQpn: PEER_QP, address: {} };
    gateway.takeEvent({
      type,
      id: 1,
      device: 'nic0',
      port: 1,
      peer: address(ip, 5),
      parameters: naming(PEER_QP),
      path,
    });
    await settle();
  };
  return {
    seen,
    manager,
    session,
    fromKernel,
    passage: (qpn: number, ip = SERVER, peerQpn = PEER_QP) => gateway.passageFor(qps.get(qpn), ip, peerQpn),
    async resolve(ip: string, port: number) {
      manager.resolve(session, 1, address(ip, port), 1, binding(0));
      await settle();
    },
    async connect(qpn: number) {
      manager.connect(session, 1, naming(qpn));
      await settle();
    },
    listen() {
      manager.bind(session, 1, binding(80));
      manager.listen(session, 1, 8);
    },
    async dropRules() {
      settings = settingsOf({});
      manager.enforcePolicy();
      await settle();
    },
  };
}

describe('a connection to a server outside', () => {
  it('lets only the QP that was named take only the path of the handshake, until the rule goes', async () => {
    const { seen, resolve, connect, fromKernel, passage, manager, session, dropRules } = world();
    await resolve(SERVER, 4420);
    await connect(OWN_QP);
    expect(passage(OWN_QP)).toBeUndefined();
    for (const type of [CmEventType.addrResolved, ROUTE_RESOLVED, CmEventType.connectResponse]) await fromKernel(type);
    const wrong = [
      passage(SECOND_QP),
      passage(FOREIGN_QP),
      passage(OWN_QP, '192.0.2.10'),
      passage(OWN_QP, SERVER, 501),
    ];
    expect(wrong.filter(Boolean)).toEqual([]);
    expect(passage(OWN_QP)?.path).toEqual({ destinationQpn: PEER_QP, address: { trafficClass: 26 << 2 } });
    expect(passage(OWN_QP)).toBeUndefined();
    manager.establish(session, 1);
    await dropRules();
    expect(seen).toEqual({
      calls: ['resolve', 'resolveRoute', 'connect', 'establish', 'disconnect'],
      events: ['addrResolved', 'connectResponse', 'disconnected'],
      refusals: [`no "external" rule of tenant blue covers ${SERVER}`],
      exposed: new Set([OWN_QP]),
      failed: [OWN_QP],
    });
  });

  it.each([
    ['nic', 22, /rule for 192.0.2.0\/24 allows port 4420, 4421, not 22/],
    ['soft', 4420, /takes dataPath nic/],
  ])('is refused on the %s path at port %d', async (dataPath, port, message) => {
    const { seen, resolve } = world(dataPath);
    await resolve(SERVER, port);
    expect(seen).toMatchObject({ calls: [], events: ['addrError'], refusals: [expect.stringMatching(message)] });
  });

  it.each([
    ["another endpoint's QP", 4420, FOREIGN_QP, /must name this endpoint's own RC QP/],
    ['a port that a router publishes', 4421, OWN_QP, /a published port/],
  ])('never reaches the kernel with %s', async (_, port, qpn, message) => {
    const { seen, resolve, connect } = world('nic', 4421);
    await resolve(SERVER, port);
    await connect(qpn);
    expect(seen).toMatchObject({
      calls: [],
      events: ['addrResolved', 'unreachable'],
      refusals: [expect.stringMatching(message)],
    });
  });

  it('gives way to an endpoint with that address', async () => {
    const { seen, resolve, connect } = world();
    await resolve(OVERLAY_PEER, 4420);
    await connect(OWN_QP);
    expect(seen.calls).toEqual(['notify there']);
  });
});

describe('a client outside', () => {
  it.each(['192.0.2.200', OVERLAY_PEER])('is turned away from %s', async (ip) => {
    const { seen, listen, fromKernel } = world();
    listen();
    await fromKernel(CmEventType.connectRequest, ip);
    expect(seen).toMatchObject({ calls: ['destroy'], events: [] });
  });

  it.each([
    [OWN_QP, 'accept', []],
    [SECOND_QP, 'destroy', [OWN_QP]],
    [FOREIGN_QP, 'destroy', [OWN_QP]],
  ])('is told of no QP but the one that took its path: %d', async (named, call, failed) => {
    const { seen, listen, fromKernel, passage, manager, session } = world();
    listen();
    await fromKernel(CmEventType.connectRequest);
    expect(passage(OWN_QP)).toBeDefined();
    manager.accept(session, [...session.ids.keys()][1], naming(named));
    await settle();
    expect(seen).toMatchObject({ calls: [call], failed, exposed: new Set([OWN_QP]) });
  });
});

describe('a QP number that has faced the outside', () => {
  it("rests on its tenant's quota, and keeps the next run waiting until it has", async () => {
    const stateDir = testScope().directory();
    const exposures = new Exposures(stateDir, 20);
    await exposures.settled;
    let charged = 0;
    const charge = () => ++charged && (() => charged--);
    for (const qpn of [OWN_QP, OWN_QP]) exposures.add(qpn, charge);
    const resting = exposures.rest(OWN_QP);
    const first = await Promise.race([resting.then(() => OWN_QP), exposures.rest(SECOND_QP).then(() => SECOND_QP)]);
    expect([first, charged, new Exposures(stateDir).leftSome]).toEqual([SECOND_QP, 1, true]);
    await resting;
    expect([charged, new Exposures(stateDir).leftSome]).toEqual([0, false]);
  });
});
