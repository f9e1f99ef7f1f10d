import { expect, it } from 'vitest';
import { checkGuarantees } from '../../router/monitoring/guarantees.js';
import type { Tenant } from '../../router/registry/registry.js';
import { settingsOf } from '../../src/common/tenant.js';

const tenants = (...all: object[]) =>
  all.map((qos, index) => ({ name: `t${index}`, settings: settingsOf({ qos }) }) as Tenant);
const eth0 = { name: 'eth0', bytesPerSecond: 10e9 / 8 };

it('doctor reports guarantees that add up to more than the host carries', () => {
  expect(checkGuarantees(tenants({}), eth0)).toEqual([]);
  expect(checkGuarantees(tenants({ minRate: '6Gbps' }, { minRate: '4Gbps' }, {}), eth0)).toMatchObject([
    { outcome: 'ok' },
  ]);
  expect(checkGuarantees(tenants({ minRate: '6Gbps' }, { minRate: '5Gbps' }), eth0)).toMatchObject([
    { outcome: 'fault', detail: expect.stringMatching(/adds up to 11 ?Gb.*eth0 carries 10 ?Gb/) },
  ]);
});

it('doctor reports a cap below the guarantee', () => {
  expect(checkGuarantees(tenants({ minRate: '2Gbps', rateLimit: '1Gbps' }), undefined)).toMatchObject([
    { outcome: 'warning', subject: 'tenant t0' },
    { outcome: 'ok' },
  ]);
});
