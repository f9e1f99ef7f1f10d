import { type Header, Type } from '../clients/raw-abi.js';
import type { Random } from './random.js';

const TYPES = [...Object.values(Type).filter((type) => type !== Type.WRAP), 7, 14, 255];
const WORDS = ['sourceQpn', 'destinationQpn', 'psn', 'messageBytes', 'offset', 'key', 'immediate', 'served'];

/** A whole packet of any type. It is near enough to `usual` to get past the first checks, with a field or two awry. */
export function junkLike(random: Random, usual: Partial<Header>): [Partial<Header>, Buffer] {
  const payload = Buffer.alloc(random.pick([0, 0, 8, 16, 40, 309, 4097, 65_536]), random.bytes(7));
  const header = {
    messageBytes: random.pick([payload.length, payload.length, 8, 200_000]),
    ...usual,
    type: random.below(2) ? random.pick(TYPES) : Type.SEND + random.below(11),
    flags: random.below(2) ? 0 : random.below(256),
    code: random.below(2) ? random.below(11) : random.below(256),
  };
  for (let count = random.below(3); count > 0; count--)
    Object.assign(header, { [random.pick(WORDS)]: random.awkward() });
  if (random.below(4) === 0) header.address = BigInt.asUintN(64, (usual.address ?? 0n) + BigInt(random.awkward() | 0));
  return [header, payload];
}
