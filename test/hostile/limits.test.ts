import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { Quotas, routerCaps } from '../../router/sessions/quotas.js';
import { RESOURCES } from '../../router/sessions/resources.js';
import { DEFAULT_QUOTA } from '../../src/common/tenant.js';
import { ROOT } from '../support/index.js';

it('docs/security.md states the limit on every resource', () => {
  const page = readFileSync(join(ROOT, 'docs/security.md'), 'utf8');
  const caps = routerCaps(0);
  const limits = new Quotas(() => DEFAULT_QUOTA, caps).limits('any');
  for (const resource of RESOURCES) {
    const row = page.split('\n').find((line) => line.startsWith(`| \`${resource}\` |`));
    const [, , settable, tenant, all] = row?.split('|').map((cell) => cell.trim()) ?? [];
    expect(settable, resource).toBe(resource in DEFAULT_QUOTA ? 'yes' : '');
    // These two follow the host's own limits.
    if (resource === 'descriptors' || resource === 'mappings') continue;
    if (resource.endsWith('Bytes')) expect(tenant).toBe(`${limits[resource] / 2 ** 30} GiB`);
    else expect([tenant, all]).toEqual([limits[resource], caps[resource]].map((count) => count.toLocaleString('en')));
  }
});
