import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { MAX_PACKET_BYTES, replyHeader, requestHeader } from '../../router/protocol/commands/command.js';
import { allCommands } from '../../router/protocol/commands/index.js';
import * as verbs from '../../router/protocol/constants.js';
import { renderHeader } from '../../router/protocol/header/c-header.js';
import { array, bytes, snakeCase, struct, text, u8, u16, u32, u64 } from '../../router/protocol/layout.js';
import { SOFT_DEVICE_LIMITS } from '../../router/verbs/limits.js';
import { ROOT, run } from '../support/index.js';
import { testScope } from '../support/vitest.js';
import * as abi from './raw-abi.js';

/** Has the C compiler check that each expression has its value. */
async function expectInC(values: [expression: string, value: number][]) {
  const file = join(testScope().directory(), 'check.c');
  const includes = ['stddef.h', 'infiniband/verbs.h', 'abi/port.h'].map((name) => `#include <${name}>`);
  const checks = values.map(([expression, value]) => `static_assert((${expression}) == ${value}, "${expression}");`);
  writeFileSync(file, [...includes, renderHeader(), ...checks].join('\n'));
  await expect(run(['cc', '-fsyntax-only', '-I', join(ROOT, 'native'), file])).resolves.toBe('');
}

const prefixed = (prefix: string, table: Record<string, number>) =>
  Object.entries(table).map(([name, value]): [string, number] => [prefix + name, value]);

describe('the command layouts', () => {
  it('have the offsets that C gives them', async () => {
    const layouts = allCommands.flatMap(({ request, reply }) => [...request.structs, ...reply.structs]);
    layouts.push(abi.packetHeader, abi.sge, abi.grant);
    await expectInC(
      layouts.flatMap(({ cName, members }) =>
        members.map(({ name, offset }): [string, number] => [`offsetof(struct ${cName}, ${snakeCase(name)})`, offset]),
      ),
    );
  });

  it('have codes of their own and fit a packet', () => {
    expect(new Set(allCommands.map(({ code }) => code)).size).toBe(allCommands.length);
    for (const { request, reply } of allCommands) {
      expect(requestHeader.size + request.size).toBeLessThanOrEqual(MAX_PACKET_BYTES);
      expect(replyHeader.size + reply.size).toBeLessThanOrEqual(MAX_PACKET_BYTES);
    }
  });

  const sample = struct('sample', {
    small: u8({ min: 1, max: 9 }),
    kind: u16({ oneOf: [2, 4] }),
    mask: u32({ flags: 0b101 }),
    wide: u64(),
    pairs: array(struct('pair', { raw: bytes(2) }), 2),
    name: text(4),
  });
  const pairs = [{ raw: Buffer.from('ab') }, { raw: Buffer.from('cd') }];
  const value = { small: 9, kind: 4, mask: 5, wide: 2n ** 64n - 1n, pairs, name: 'é' };

  function encoded() {
    const buffer = Buffer.alloc(sample.size);
    sample.write(buffer, 0, value);
    return buffer;
  }

  it('read back what was written', () => {
    expect(encoded().toString('hex')).toBe('0900040005000000ffffffffffffffff61626364c3a90000');
    expect(sample.read(encoded(), 0, 'sample')).toEqual(value);
  });

  it.each([
    [0, '00', 'sample.small is 0; the least is 1'],
    [0, '0a', 'sample.small is 10; the most is 9'],
    [1, '01', 'padding byte 1 of sample is not zero'],
    [2, '03', 'sample.kind is 3; it must be one of 2, 4'],
    [7, '80', 'sample.mask has unknown flags 0x80000000'],
    [20, '41414141', 'sample.name does not end within 4 bytes'],
  ])('refuse byte %i as %s', (offset, hex, message) => {
    const buffer = encoded();
    buffer.write(hex, offset, 'hex');
    expect(() => sample.read(buffer, 0, 'sample')).toThrow(message);
  });
});

describe('constants in TypeScript', () => {
  it("are those of the system's verbs.h", async () => {
    await expectInC([
      ...prefixed('IBV_QPT_', verbs.QpType),
      ...prefixed('IBV_QPS_', verbs.QpState),
      ...prefixed('IBV_QP_', verbs.QpMask),
      ...prefixed('IBV_ACCESS_', verbs.Access),
      ...prefixed('IBV_REREG_MR_CHANGE_', verbs.Rereg),
      ...prefixed('IBV_PORT_', verbs.PortState),
      ...prefixed('IBV_EVENT_PORT_', verbs.PortEvent),
      ...prefixed('IBV_MTU_', verbs.Mtu),
      ...prefixed('IBV_DEVICE_', verbs.DeviceCap),
      ['IBV_ACCESS_OPTIONAL_RANGE', verbs.OPTIONAL_ACCESS],
      ...prefixed('IBV_WR_', abi.Opcode),
      ...prefixed('IBV_WC_', abi.Status),
      ...prefixed('IBV_EVENT_', abi.EventType),
    ]);
  });

  it('are those of the packets', async () => {
    await expectInC([
      ['VW_MAX_MESSAGE_BYTES', SOFT_DEVICE_LIMITS.maxMessageBytes],
      ['VW_MAX_SGE', SOFT_DEVICE_LIMITS.maxSge],
      ['VW_MAX_INLINE_BYTES', SOFT_DEVICE_LIMITS.maxInlineData],
      ['VW_SILENT_FAILURE', verbs.QpEvent.SILENT_FAILURE],
      ['VW_CHUNK_BYTES', abi.CHUNK_BYTES],
      ['VW_MULTICAST_QPN', abi.MULTICAST_QPN],
      ['sizeof(struct vw_envelope)', abi.ENVELOPE_BYTES],
      ['sizeof(struct vw_packet)', abi.packetHeader.size],
      ...prefixed('VW_', { ...abi.Type, ...abi.Flag }),
      ...prefixed('VW_NAK_', abi.Nak),
      ...prefixed('VW_LANE_', abi.Lane),
    ]);
  });

  it('are those of a port and a channel', async () => {
    const inPort = (member: string) => `offsetof(struct vw_port, ${member})`;
    const inChannel = (member: string) => `offsetof(struct vw_channel_header, ${member})`;
    const ring = (start: string, size: string, cursor: string, place: abi.RingPlace) =>
      Object.entries({ [start]: place.start, [size]: place.size, [cursor]: place.cursor });
    await expectInC([
      ['VW_PORT_BYTES', abi.PORT_BYTES],
      ['VW_CHANNEL_BYTES', abi.CHANNEL_BYTES],
      ['VW_MAX_CHANNELS', abi.MAX_CHANNELS],
      ['VW_STATUS_ACCESS_SHIFT', abi.STATUS_ACCESS_SHIFT],
      ...Object.entries({ ...abi.PORT, ...Object.fromEntries(prefixed('board.', abi.BOARD)) }).map(
        ([member, offset]): [string, number] => [inPort(member), offset],
      ),
      ...ring('VW_INBOUND_OFFSET', 'VW_INBOUND_BYTES', inPort('inbound'), abi.INBOUND),
      ...abi.LANES.flatMap((place, lane) =>
        ring(`VW_LANE_OFFSET(${lane})`, `VW_LANE_BYTES(${lane})`, inPort(`lanes[${lane}]`), place),
      ),
      ...abi.CHANNEL.rings.flatMap((place, side): [string, number][] => [
        ...ring(`VW_CHANNEL_RING_OFFSET(${side})`, 'VW_CHANNEL_RING_BYTES', inChannel(`cursors[${side}]`), place),
        [inChannel(`bells[${side}]`), abi.CHANNEL.bells[side]],
        [inChannel(`done[${side}]`), abi.CHANNEL.done[side]],
      ]),
    ]);
  });
});
