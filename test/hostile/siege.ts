import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import type { Card } from '../clients/puppet.js';
import { Type } from '../clients/raw-abi.js';
import { RawClient, Refused } from '../clients/raw-client.js';
import { attach, attachMapped, connectedPair, type Place, RawDevice, usageOf } from '../clients/raw-device.js';
import { BASE } from '../clients/raw-transport.js';
import {
  eventually,
  oneHost,
  pairWith,
  type Router,
  type RouterOptions,
  type Scope,
  type SitePair,
} from '../support/index.js';
import { Traffic } from '../traffic/index.js';
import type { Misdeeds } from './kit.js';
import { MISDEEDS } from './misdeeds.js';
import { Random } from './random.js';

/** Shorter than a packet's padding, so that stale bytes there are found too. */
const MARKER = 'SECRT';
const MARKED_BYTES = 200_000;
const HANG_MS = 60_000;
const QUOTA = { contexts: 32, qps: 64, cqs: 128, mrs: 256, sharedBytes: '48MiB' };

/** The router's open descriptors, and its mappings of shared memory. REST's sockets come and go. */
export function footprint({ program: { pid } }: Router) {
  const mappings = readFileSync(`/proc/${pid}/maps`, 'utf8').match(/\/memfd:/g)?.length ?? 0;
  return { descriptors: readdirSync(`/proc/${pid}/fd`).length, mappings };
}

export function residentBytes({ program: { pid } }: Router) {
  return Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) * 1024;
}

/** Reads a `struct card` of test/traffic/peer.h. */
function secretsOf(output: string, ip: string): Card {
  const card = Buffer.from(/card (\w+)/.exec(output)?.[1] ?? '', 'hex');
  return { ip, address: card.readBigUInt64LE(16), qpNum: card.readUInt32LE(24), rkey: card.readUInt32LE(28) };
}

/** A pair of the victim's processes that passes marked bytes through the engine's memory. */
async function markedPair(router: Router, scope: Scope) {
  const place = await attach(router, 'victim', '10.77.0.9');
  const [writer, reader] = [await RawDevice.open(place), await RawDevice.open(place)];
  for (const device of [writer, reader]) scope.defer(() => device.close());
  const [ours, theirs] = await connectedPair(writer, reader);
  writer.memory.fill(MARKER);
  const write = async () => {
    await writer.write(ours, reader, MARKED_BYTES);
    const arrived = [writer, reader].flatMap(({ transport }) => transport.packets.splice(0));
    assert(
      arrived.every(
        ({ type, sourceQpn }) =>
          sourceQpn === (type === Type.WRITE ? ours : theirs).qpNum && [Type.WRITE, Type.ACK].includes(type),
      ),
      'the victim got a packet that its peer did not send',
    );
    // The check for the marker in the hostile tenant's rings means something only if it shows in these.
    assert(reader.rings.shared.includes(MARKER));
    const expected = Buffer.alloc(reader.memory.length).fill(MARKER, 0, MARKED_BYTES);
    assert(reader.memory.equals(expected), "the victim's memory has changed");
  };
  await write();
  return { write, secrets: { ip: reader.ip, qpNum: theirs.qpNum, rkey: reader.key, address: BASE } };
}

/** A router of its own, a victim tenant with checked traffic, and a hostile tenant that uses the same addresses. */
export class Siege {
  /** How often each misdeed ran to its end. One may also end early, when the router refuses or hangs up. */
  readonly completed = new Map<string, number>();
  private places: Place[] = [];
  private mapped!: Place;
  private baseline = { descriptors: 0, mappings: 0 };

  private constructor(
    readonly router: Router,
    readonly traffic: Traffic,
    private readonly victims: Card[],
    private readonly writeMarked: () => Promise<void>,
    private readonly misdeeds: Misdeeds,
  ) {}

  static async start(scope: Scope, options?: RouterOptions) {
    return Siege.on(scope, await oneHost(scope, options), 'soft', MISDEEDS);
  }

  /** `dataPath` is the hostile tenant's, and that of the checked traffic. */
  static async on(scope: Scope, host: SitePair, dataPath: 'soft' | 'nic', misdeeds: Misdeeds) {
    const { router } = host.server;
    // Its traffic takes the switch, which is all that it shares with the hostile tenant.
    await router.api('PUT', '/v1/tenants/victim', { direct: false });
    const tenant = dataPath === 'soft' ? 'victim' : 'victim-on-nic';
    await router.api('PUT', `/v1/tenants/${tenant}`, { direct: false, dataPath });
    const traffic = await Traffic.start(pairWith(host, { tenant }), { timeout: 22 });
    const marked = await markedPair(router, scope);
    const victims = [
      secretsOf(traffic.responder.stdout, host.server.address),
      secretsOf(traffic.requester.stdout, host.client.address),
      marked.secrets,
    ];
    const siege = new Siege(router, traffic, victims, marked.write, misdeeds);
    // Naming the victim is not enough: the victim would have to name it too.
    await router.api('PUT', '/v1/tenants/hostile', { quota: QUOTA, peers: [tenant], dataPath });
    siege.places = await Promise.all(victims.map(({ ip }) => attach(router, 'hostile', ip)));
    siege.mapped = await attachMapped(router, 'hostile', '10.77.0.99');
    siege.baseline = footprint(router);
    return siege;
  }

  /** The seed fixes what the hostile tenant does, though not the timing. */
  async commit(name: string, seed: number) {
    const random = new Random(seed);
    const clients: RawClient[] = [];
    const devices: RawDevice[] = [];
    const connect = () => clients[clients.push(new RawClient(random.pick(this.places).socket)) - 1];
    const open = async (memory = random.pick(['staged', 'staged', 'mapped'])) => {
      const device = await RawDevice.open(memory === 'mapped' ? this.mapped : random.pick(this.places));
      devices.push(device);
      return device;
    };
    let timer: NodeJS.Timeout | undefined;
    const hang = new Promise((_, reject) => {
      timer = setTimeout(() => reject(new Error(`no end after ${HANG_MS} ms`)), HANG_MS);
    });
    try {
      const misdeed = this.misdeeds[name]({ random, victims: this.victims, connect, open }).then(
        () => void this.completed.set(name, (this.completed.get(name) ?? 0) + 1),
        (error) => assert.ifError(error instanceof Refused || error.code === 'EAGAIN' ? undefined : error),
      );
      await Promise.race([Promise.all([misdeed, this.writeMarked()]), hang]);
      for (const { rings, memory } of devices) {
        assert(!rings.shared.includes(MARKER) && !memory.includes(MARKER), "it has seen the victim's bytes");
      }
    } catch (cause) {
      throw new Error(`"${name}" with seed ${seed}: ${cause}\n${this.router.log.slice(-2000)}`, { cause });
    } finally {
      clearTimeout(timer);
      for (const opened of [...clients, ...devices]) opened.close();
    }
  }

  /** Waits until the router holds nothing for the hostile tenant. */
  async settle() {
    await eventually(async () => assert.deepEqual(await usageOf(this.router, 'hostile'), {}));
  }

  /** Checks that nothing leaked, that the router met nothing unexpected, and that the victim saw no error. */
  async finish() {
    await this.settle();
    await eventually(() => {
      const { descriptors, mappings } = footprint(this.router);
      assert.equal(mappings, this.baseline.mappings);
      assert(descriptors <= this.baseline.descriptors, `${descriptors} descriptors, from ${this.baseline.descriptors}`);
    });
    assert.deepEqual(this.router.log.match(/.*"level":"error".*/g), null);
    await this.traffic.advances(7);
    return this.traffic.finish();
  }
}
