import { beforeAll, describe, it } from 'vitest';
import { needs, oneHost, ResidentSite, type SitePair, twoHosts } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { ALL_SIZES_CASES, PERFTEST_CASES, PINGPONG_CASES, runCase } from './cases.js';

const LAYOUTS = Object.entries({ 'one host': oneHost, ...(needs('etcd') && { 'two hosts': twoHosts }) });

describe.each(LAYOUTS)('stock programs on %s', (_, layout) => {
  const scope = suiteScope();
  let pair: SitePair;
  beforeAll(async () => {
    pair = await ResidentSite.pair(await layout(scope));
  });
  it.concurrent.each([...ALL_SIZES_CASES, ...PINGPONG_CASES, ...PERFTEST_CASES])('%s', (command) =>
    runCase(pair, command),
  );
});
