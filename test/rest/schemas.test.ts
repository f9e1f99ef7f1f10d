import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { routerFixture } from '../clients/fixture.js';
import { FUZZ_TIMEOUT_MS, fuzzRuns } from '../support/fuzz.js';

const fixture = routerFixture();

describe('a generated body', { timeout: FUZZ_TIMEOUT_MS }, () => {
  const word = fc.constantFrom('10Gbps', '10G', '64Gi', '1e99GB/s', 'latency', 'nic', 'mapped', 'fuzzed', '', '\0');
  const address = fc.oneof(fc.ipV4(), fc.ipV6(), fc.ipV4Extended(), fc.constantFrom('0.0.0.0', '::ffff:0:0/96'));
  const anything = fc.oneof(word, fc.nat(70), fc.double(), fc.jsonValue({ maxDepth: 2 }));
  const mostly = (usual: fc.Arbitrary<unknown>) => fc.oneof({ arbitrary: usual, weight: 6 }, anything);
  const some = (fields: Record<string, fc.Arbitrary<unknown>>) => mostly(fc.record(fields, { requiredKeys: [] }));
  const few = (item: fc.Arbitrary<unknown>) => mostly(fc.array(item, { maxLength: 2 }));
  const limits = { rateLimit: mostly(fc.nat(999).map((n) => `${n}Mbps`)), messageRate: mostly(fc.nat()) };
  const cidr = fc.tuple(address, fc.constantFrom(0, 32, 128, 129)).map((parts) => parts.join('/'));
  const bodies = {
    '/v1/tenants/fuzzed': some({
      qos: some({ ...limits, weight: mostly(fc.nat(1100)), priority: word, dscp: mostly(fc.nat(70)) }),
      quota: some({ qps: mostly(fc.nat(99)), sharedBytes: anything }),
      peers: few(word),
      cidrs: few(cidr),
    }),
    '/v1/endpoints/fuzzed': some({
      addresses: few(address),
      deviceName: word,
      qos: some(limits),
      labels: mostly(fc.dictionary(fc.string(), fc.string(), { maxKeys: 1 })),
    }).map((body) => ({ tenant: 'home', ...(body as object) })),
  };

  it.each(Object.entries(bodies))('for %s is stored, or refused by field with nothing changed', async (path, body) => {
    await fixture.router.api('PUT', '/v1/tenants/home', {});
    const outcomes = new Set<boolean>();
    let stored = (await fixture.router.request('GET', path)).body;
    const property = fc.asyncProperty(body, async (value) => {
      const reply = await fixture.router.request('PUT', path, value);
      outcomes.add(reply.status < 300);
      if (reply.status < 300) stored = reply.body;
      else expect(reply).toMatchObject({ status: 400, body: { field: expect.any(String) } });
      expect((await fixture.router.request('GET', path)).body).toEqual(stored);
    });
    await fc.assert(property, fuzzRuns(150));
    expect(outcomes.size).toBe(2);
  });
});
