/** `verbway doctor --nic`: checked traffic of each kind and size through each port, to itself and to another router. */
import { randomUUID } from 'node:crypto';
import { release } from 'node:os';
import Type from 'typebox';
import { ipOfGid } from '../../src/common/addresses.js';
import { errnoOf, messageOf, quote, VerbwayError } from '../../src/common/errors.js';
import { fault, ok, warning } from '../../src/common/findings.js';
import type { Finding } from '../../src/common/report-schemas.js';
import { VERSION } from '../../src/common/version.js';
import { type Peers, peerMethod } from '../cluster/peers.js';
import type { NicCalls } from '../engine/nic.js';
import type { Store } from '../store/store.js';
import type { Marks } from './addressing.js';
import { lockableBytes, memlockAdvice } from './host-device.js';
import { proveNoInlineReceive } from './inline-receive.js';
import { MeetingId, type Meetings, type Way } from './meetings.js';
import type { Rail } from './rail.js';
import { isAtomic, KINDS, type Kind, Outcome, Step, sizesOf, targetOn, tryOnce, usesReceive } from './trial.js';

/** UC has no flow control, so a longer message may be dropped on a sound fabric. */
const LARGEST_UC_BYTES = 65536;
const FABRIC_FIX =
  'check the cabling, the MTU along the path, and --gid-index, --rdma-dscp and --partition on both hosts';

const StepRequest = Type.Object({ id: MeetingId, step: Step });
const prepareMethod = peerMethod('nic.prepare', StepRequest, Type.Object({}));
const inspectMethod = peerMethod('nic.inspect', StepRequest, Outcome);

export interface DoctorParts {
  meetings: Meetings;
  peers: Peers;
  store: Pick<Store, 'hosts' | 'refresh'>;
  calls: NicCalls;
  marks: Marks;
}

function describeHost(): Finding {
  const memlock = lockableBytes();
  const detail = `Verbway ${VERSION}, Linux ${release()}, ${process.arch}, memlock ${memlock ?? 'unlimited'}`;
  return memlock === undefined ? ok('host', detail) : warning('host', detail, "raise the router's memlock limit");
}

function describeRail({ name, working, trouble, isNear }: Rail): Finding {
  if (!working) return fault(name, trouble ?? '', 'the router takes it into use once it works');
  const { description, limits, port, hasUc, numaNode } = working;
  const { ethernet, mtu, lid, gids = [] } = port.address;
  const hex = (value: number): string => `0x${value.toString(16)}`;
  const facts = [
    `vendor ${hex(description.vendorId)}, part ${hex(description.partId)}, firmware ${description.firmware}`,
    `port ${port.number}, ${ethernet ? 'RoCE' : `InfiniBand, LID ${lid}`}, MTU ${128 << mtu}`,
    `NUMA node ${numaNode}${isNear ? '' : ', far from the engine'}`,
    `GIDs ${gids.map(({ index, gid }) => `${index}=${ipOfGid(Buffer.from(gid, 'hex'))}`).join(' ')}`,
    `inline ${limits.maxInlineData}, ${limits.maxSge} SGEs`,
    Object.entries({ atomics: limits.hasAtomics, UC: hasUc, SRQs: limits.maxSrqDepth > 0 })
      .map(([feature, has]) => (has ? feature : `no ${feature}`))
      .join(', '),
  ];
  return ok(name, facts.join('; '));
}

export class NicDoctor {
  readonly #parts: DoctorParts;
  #running = false;

  constructor(parts: DoctorParts) {
    this.#parts = parts;
    const { peers, meetings } = parts;
    const target = async (from: string, id: string) => targetOn((await meetings.guest(from, id)).qp);
    peers.handle(prepareMethod, async ({ id, step }, from) => {
      await (await target(from, id)).prepare(step);
      return {};
    });
    peers.handle(inspectMethod, async ({ id, step }, from) => (await target(from, id)).inspect(step));
  }

  /** Without `host`, the other router is the next by name that has `--backend verbs`. */
  async examine(host?: string): Promise<Finding[]> {
    if (this.#running) throw new VerbwayError('conflict', 'another check of the NICs is running; try again shortly');
    this.#running = true;
    try {
      const { peers, meetings } = this.#parts;
      const other = await this.#chooseHost(host);
      const safety = await Promise.all(meetings.rails.map((rail) => this.#checkSafety(rail)));
      const traffic = await Promise.all([peers.self, ...(other ? [other] : [])].map((each) => this.#tryHost(each)));
      const alone = other ? [] : [ok('other routers', 'none has --backend verbs')];
      return [describeHost(), ...meetings.rails.map(describeRail), ...safety.flat(), ...traffic.flat(), ...alone];
    } finally {
      this.#running = false;
    }
  }

  async #chooseHost(wanted: string | undefined): Promise<string | undefined> {
    const { store, peers } = this.#parts;
    await store.refresh();
    const able = [...store.hosts().values()].filter(({ id, backend }) => backend === 'verbs' && id !== peers.self);
    const names = able.map(({ id }) => id).sort();
    if (wanted === undefined) return names.find((name) => name > peers.self) ?? names[0];
    if (names.includes(wanted)) return wanted;
    throw new VerbwayError('not-found', `no other router named ${quote(wanted)} has --backend verbs`, {
      field: 'host',
    });
  }

  async #checkSafety({ name, working }: Rail): Promise<Finding[]> {
    if (!working) return [];
    return proveNoInlineReceive(this.#parts.calls, working, this.#parts.marks).then(
      () => [ok(`${name} safety`, "small messages stay out of the router's own memory")],
      (error) => [fault(`${name} safety`, messageOf(error), 'attach this report to a bug')],
    );
  }

  async #tryHost(host: string): Promise<Finding[]> {
    const { meetings } = this.#parts;
    let ways: Way[];
    try {
      ways = await meetings.waysTo(host);
    } catch (error) {
      return [fault(`peer ${host}`, messageOf(error), 'run "verbway doctor"')];
    }
    const stranded = meetings.rails.filter((rail) => rail.working && !ways.some((way) => way.rail === rail));
    const tried = ways.flatMap((way) => [
      this.#tryWay(way, 'RC'),
      ...(way.rail.working?.hasUc && way.theirs.hasUc ? [this.#tryWay(way, 'UC')] : []),
    ]);
    return [
      ...stranded.map(({ name }) =>
        fault(`${name} to ${host}`, 'no working port there has the same kind of address', FABRIC_FIX),
      ),
      ...(await Promise.all(tried)).flat(),
    ];
  }

  /** A failure ends the QP, and so the trial. */
  async #tryWay(way: Way, type: 'RC' | 'UC'): Promise<Finding[]> {
    const { meetings, peers } = this.#parts;
    const { host, rail, theirs } = way;
    const subject = `${rail.name} to ${host === peers.self ? 'itself' : `${theirs.rail} of ${host}`}, ${type}`;
    const hasAtomics = rail.working?.limits.hasAtomics && theirs.hasAtomics;
    // Only a receive tells when UC's bytes have landed.
    const kinds = (Object.keys(KINDS) as Kind[]).filter((kind) =>
      type === 'UC' ? usesReceive(kind) : hasAtomics || !isAtomic(kind),
    );
    const id = randomUUID();
    const target = {
      prepare: async (step: Step) => void (await peers.request(host, prepareMethod, { id, step })),
      inspect: (step: Step) => peers.request(host, inspectMethod, { id, step }, 10_000),
    };
    const findings: Finding[] = [];
    let doing = 'connecting';
    try {
      const qp = await meetings.meet(way, id, type);
      try {
        for (const kind of kinds) {
          const sizes = sizesOf(kind, type === 'UC' ? LARGEST_UC_BYTES : undefined);
          for (const size of sizes) {
            doing = `${kind} of ${size} bytes`;
            await tryOnce(qp, target, kind, size);
          }
          findings.push(ok(subject, `${kind} of ${sizes.join(', ')} bytes`));
        }
      } finally {
        meetings.part(host, id, qp);
      }
    } catch (error) {
      findings.push(fault(subject, `${doing}: ${messageOf(error)}${memlockAdvice(errnoOf(error))}`, FABRIC_FIX));
    }
    return findings;
  }
}
