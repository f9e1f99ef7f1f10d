/** Checked traffic between two of the routers' own QPs. */
import { createCipheriv, createHash, randomBytes } from 'node:crypto';
import Type, { type Static } from 'typebox';
import { Opcode, type OwnQp, type Shape } from './own-qp.js';

const LARGEST_BYTES = 2 ** 20;
const IMMEDIATE = 0x76776179;
const WORD_BYTES = 8;
const PATIENCE_MS = 5000;

export const trialShape = (type: Shape['type']): Shape => ({ type, bytes: LARGEST_BYTES, sends: 1, receives: 1 });

export const KINDS = {
  SEND: Opcode.SEND,
  'SEND with immediate': Opcode.SEND_WITH_IMM,
  WRITE: Opcode.WRITE,
  'WRITE with immediate': Opcode.WRITE_WITH_IMM,
  READ: Opcode.READ,
  'compare-and-swap': Opcode.COMPARE_SWAP,
  'fetch-and-add': Opcode.FETCH_ADD,
} as const;
export type Kind = keyof typeof KINDS;

/** On both sides of where devices change their ways: a completion's room, an MTU. */
const SIZES = [0, 1, 32, 64, 65, 1024, 4097, 65536, LARGEST_BYTES];

export const Step = Type.Object({
  seed: Type.String({ pattern: '^[0-9a-f]{32}$' }),
  length: Type.Integer({ minimum: 0, maximum: LARGEST_BYTES }),
  receives: Type.Boolean(),
});
export type Step = Static<typeof Step>;

export const Outcome = Type.Object({
  digest: Type.String({ maxLength: 64 }),
  received: Type.Optional(Type.Object({ length: Type.Number(), immediate: Type.Number() })),
});
export type Outcome = Static<typeof Outcome>;

/** The end that is aimed at, on this host or another. */
export interface Target {
  prepare(step: Step): Promise<void>;
  inspect(step: Step): Promise<Outcome>;
}

function patternOf({ seed, length }: Step): Buffer {
  return createCipheriv('aes-128-ctr', Buffer.from(seed, 'hex'), Buffer.alloc(16)).update(Buffer.alloc(length));
}

const digestOf = (bytes: Uint8Array): string => createHash('sha256').update(bytes).digest('hex');

export function targetOn(qp: OwnQp): Target {
  return {
    async prepare(step) {
      qp.write(patternOf(step));
      if (step.receives) qp.postReceives(step.length);
    },
    async inspect({ length, receives }) {
      const received = receives && (await qp.completion(PATIENCE_MS));
      const seen = received && { received: { length: received.length, immediate: received.immediate } };
      return { digest: digestOf(qp.read(length)), ...seen };
    },
  };
}

export const isAtomic = (kind: Kind): boolean => KINDS[kind] >= Opcode.COMPARE_SWAP;

export const usesReceive = (kind: Kind): boolean => kind.includes('SEND') || kind.includes('immediate');

export function sizesOf(kind: Kind, most = LARGEST_BYTES): number[] {
  return isAtomic(kind) ? [WORD_BYTES] : SIZES.filter((size) => size <= most);
}

/** Runs one request, and rejects unless both ends' memory and the receive are as they should be. */
export async function tryOnce(qp: OwnQp, target: Target, kind: Kind, length: number): Promise<void> {
  const step = { seed: randomBytes(16).toString('hex'), length, receives: usesReceive(kind) };
  const [ours, theirs] = [randomBytes(length), patternOf(step)];
  const fetches = kind === 'READ' || isAtomic(kind);
  const immediate = kind.includes('immediate') ? IMMEDIATE : 0;
  const [operand, old] = isAtomic(kind) ? [ours.readBigUInt64LE(), theirs.readBigUInt64LE()] : [0n, 0n];
  await target.prepare(step);
  qp.write(ours);
  const compareAdd = kind === 'fetch-and-add' ? operand : old;
  await qp.run({ opcode: KINDS[kind], length, immediate, compareAdd, swap: operand }, PATIENCE_MS);
  const { digest, received } = await target.inspect(step);
  const expected = Buffer.from(kind === 'READ' ? theirs : ours);
  if (kind === 'fetch-and-add') expected.writeBigUInt64LE(BigInt.asUintN(64, old + operand));
  if (digest !== digestOf(expected)) throw new Error("the target's memory is wrong");
  if (!qp.read(length).equals(fetches ? theirs : ours)) throw new Error("the requester's memory is wrong");
  if (step.receives && (received?.length !== length || received.immediate !== immediate)) {
    throw new Error("the receive's length or immediate is wrong");
  }
}
