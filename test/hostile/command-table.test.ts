import { closeSync } from 'node:fs';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { type Command, requestHeader } from '../../router/protocol/commands/command.js';
import { allCommands } from '../../router/protocol/commands/index.js';
import { closeContext } from '../../router/protocol/commands/session.js';
import { createSrq, leaseRegions, verbsCommands } from '../../router/protocol/commands/verbs.js';
import type { Field, Struct } from '../../router/protocol/layout.js';
import { Refusal } from '../../router/protocol/refusal.js';
import { decodeRequest } from '../../router/sessions/table.js';
import { gidOf } from '../../src/common/addresses.js';
import { routerFixture } from '../clients/fixture.js';
import { packetOf } from '../clients/raw-client.js';
import { attachMapped, connectedPair, RawDevice, RTR_MASK, usageOf } from '../clients/raw-device.js';
import { FUZZ_TIMEOUT_MS, fuzzRuns } from '../support/fuzz.js';
import { needs } from '../support/index.js';

/** Handles are small numbers, so these reach past the first check of most commands. */
const integers = fc.oneof(
  { weight: 12, arbitrary: fc.bigInt(0n, 9n) },
  fc.constantFrom(...[RTR_MASK, 256, 4096, 2 ** 31, 2 ** 32 - 1].map(BigInt), 2n ** 64n - 1n),
  fc.bigInt(0n, 2n ** 64n - 1n),
);
const gids = fc.constantFrom('10.0.0.1', '10.0.0.2', '127.0.0.1', '239.0.0.1', 'ff0e::1', '::').map(gidOf);

/** Bytes for a field, with padding left zero. */
function bytesFor(field: Field<unknown>): fc.Arbitrary<Uint8Array> {
  if ('members' in field) {
    const { members, size } = field as Struct<unknown>;
    return fc.tuple(...members.map((member) => bytesFor(member.field))).map((parts) => {
      const bytes = new Uint8Array(size);
      for (const [index, { offset }] of members.entries()) bytes.set(parts[index], offset);
      return bytes;
    });
  }
  if (field.size === 16) return gids;
  return integers.map((value) => new Uint8Array(BigUint64Array.of(value).buffer).subarray(0, field.size));
}

const requestFor = (command: Command) => bytesFor(command.request).map((body) => ({ command, body }));
const requests = fc.oneof(
  fc.oneof(...verbsCommands.map(requestFor)),
  fc.oneof(...allCommands.filter((command) => command !== closeContext).map(requestFor)),
);

/** The command that makes each counted object, and the one that ends it. */
const LIFETIMES = {
  pds: ['allocPd', 'deallocPd'],
  cqs: ['createCq', 'destroyCq'],
  mrs: ['regMr', 'deregMr'],
  mws: ['allocMw', 'deallocMw'],
  qps: ['createQp', 'destroyQp'],
  srqs: ['createSrq', 'destroySrq'],
  ahs: ['createAh', 'destroyAh'],
};

/** The commands that count as those do. */
const COUNTS_AS: Record<string, string> = {
  openXrcd: 'allocPd',
  closeXrcd: 'deallocPd',
  createXrcSrq: 'createSrq',
  openXrcTarget: 'createQp',
  closeXrcTarget: 'destroyQp',
};

describe('the decoder', () => {
  it('takes only the exact size, and otherwise refuses', { timeout: FUZZ_TIMEOUT_MS }, () => {
    const cases = fc.constantFrom(...allCommands).chain((command) => {
      const { size } = command.request;
      const body = fc.uint8Array({ minLength: size - 1, maxLength: size + 1, max: 3 });
      return fc.record({ command: fc.constant(command), body: fc.oneof(body, fc.uint8Array()) });
    });
    const property = fc.property(cases, ({ command, body }) => {
      try {
        decodeRequest(command, Buffer.concat([Buffer.alloc(requestHeader.size), body]));
      } catch (error) {
        return error instanceof Refusal && error.errno === 'EINVAL';
      }
      return body.length === command.request.size;
    });
    fc.assert(property, fuzzRuns(1000));
  });
});

describe.runIf(needs('userns'))('the command table', () => {
  const fixture = routerFixture();

  it.each(['staged', 'mapped'])(
    'answers any sequence of commands with %s memory, counts what they made, and frees it',
    {
      timeout: FUZZ_TIMEOUT_MS,
    },
    async (memory) => {
      const place = await (memory === 'mapped'
        ? attachMapped(fixture.router, await fixture.tenant(), '10.0.0.1')
        : fixture.place());
      const { tenant } = place.endpoint;
      const property = fc.asyncProperty(fc.array(requests, { minLength: 40, maxLength: 120 }), async (sequence) => {
        const device = await RawDevice.open(place);
        try {
          await connectedPair(device, device);
          await device.connect(await device.createQp('UD'));
          await device.call(createSrq, { pd: device.pd, maxWr: 4 });
          const successes: Record<string, number> = { allocPd: 1, createCq: 1, regMr: 1, createQp: 3, createSrq: 1 };
          for (const [tag, { command, body }] of sequence.entries()) {
            const packet = packetOf(command, {}, command.inContext ? device.context : 0, tag);
            packet.set(body, requestHeader.size);
            const answer = await device.client.exchange(packet);
            expect(answer).toMatchObject({ command: command.code, tag });
            for (const fd of answer?.fds ?? []) closeSync(fd);
            expect(answer?.errno, `${command.name}: ${answer?.explanation}`).not.toBe('EIO');
            if (answer?.errno) continue;
            expect([answer?.body.length, answer?.fds.length]).toEqual([command.reply.size, command.descriptors.length]);
            const leased =
              command === leaseRegions && leaseRegions.request.read(packet, requestHeader.size, '').regions === 1;
            for (const name of new Set([command.name, leased ? 'regMr' : (COUNTS_AS[command.name] ?? command.name)])) {
              successes[name] = (successes[name] ?? 0) + 1;
            }
          }
          const usage = await usageOf(fixture.router, tenant);
          for (const [resource, [make, end]] of Object.entries(LIFETIMES)) {
            // An XRC target and an SRQ have a leg, if they share a domain and both are still there.
            const mostLegs = resource === 'qps' ? (successes.openXrcTarget ?? 0) * (successes.createXrcSrq ?? 0) : 0;
            const beyond = (usage[resource] ?? 0) - ((successes[make] ?? 0) - (successes[end] ?? 0));
            expect(beyond, resource).toBeGreaterThanOrEqual(0);
            expect(beyond, resource).toBeLessThanOrEqual(mostLegs);
          }
        } finally {
          device.close();
          await fixture.holds(tenant, {});
        }
      });
      await fc.assert(property, { ...fuzzRuns(15), endOnFailure: true });
      expect(fixture.router.log.match(/.*"level":"error".*/g)).toBeNull();
    },
  );
});
