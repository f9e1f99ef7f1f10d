import { beforeAll, describe, expect, it } from 'vitest';
import { built, oneHost, type SitePair } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { documentedFeatures } from './feature-table.js';

describe('the feature table of docs/compatibility.md', () => {
  const scope = suiteScope();
  let pair: SitePair;
  beforeAll(async () => {
    pair = await oneHost(scope);
  });

  it.each(['staged', 'mapped'] as const)('is true for %s memory', async (memory) => {
    const program = pair.client.start([built('features')], { memory, tenant: memory });
    expect(await program.succeeded(), program.stderr).toBe(documentedFeatures(`Soft path, \`${memory}\``));
  });
});
