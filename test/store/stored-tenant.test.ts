import fc from 'fast-check';
import { expect, it } from 'vitest';
import { TenantSpec } from '../../src/common/schemas.js';
import { enforceableSpec } from '../../src/common/stored-tenant.js';
import { allowsAddress, settingsOf } from '../../src/common/tenant.js';
import { validate } from '../../src/common/validate.js';

it.each([
  [
    { qos: { rateLimit: '1bps', weight: 2 }, peers: ['a'] },
    { qos: { rateLimit: '8kbps', weight: 2 }, peers: ['a'] },
    'qos.rateLimit',
  ],
  [{ qos: { messageRate: null, priority: 'top' } }, { qos: { messageRate: 1 } }, 'qos.messageRate'],
  [{ quota: { qps: -1, sharedBytes: '1.5', mrs: 7 } }, { quota: { qps: 0, sharedBytes: 0, mrs: 7 } }, 'quota.qps'],
  [{ peers: ['a', 'B'], cidrs: ['10.0.0.1/8', 'fd00::/8'] }, { peers: ['a'], cidrs: ['fd00::/8'] }, 'peers.1'],
  [{ direct: 'true' }, { direct: false }, 'direct'],
  [{ qos: { rateLimit: '1Gbps' }, later: true }, { qos: { rateLimit: '1Gbps' } }, 'later'],
])('the stored tenant %j is enforced as %j', (stored, spec, field) =>
  expect(enforceableSpec(stored)).toEqual({ spec, fault: expect.stringMatching(`^${field}: `) }),
);

it.each([[{ cidrs: ['10.0.0.1/8'] }], [{ cidrs: null }], ['text']])(
  'the stored tenant %j allows no address',
  (stored) => expect(allowsAddress(settingsOf(enforceableSpec(stored).spec), '10.0.0.1')).toBe(false),
);

it('a stored tenant that cannot be read at all is allowed nothing', () => {
  const { qos, quota, peers } = settingsOf(enforceableSpec(null).spec);
  expect([qos.bytesPerSecond, qos.messagesPerSecond, peers.size]).toEqual([1000, 1, 0]);
  expect(new Set(Object.values(quota))).toEqual(new Set([0]));
});

it('whatever is stored, what is enforced is valid', () => {
  const key = fc.constantFrom('qos', 'quota', 'peers', 'cidrs', 'dataPath', 'rateLimit', 'sharedBytes', 'qps');
  const stored = fc.dictionary(key, fc.oneof(fc.jsonValue(), fc.dictionary(key, fc.jsonValue())));
  fc.assert(fc.property(stored, (value) => void validate(TenantSpec, enforceableSpec(value).spec)));
});
