import { beforeAll, describe, it } from 'vitest';
import { needs, oneHost, ResidentSite, type SitePair, twoHosts } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { ALL_SIZES_CASES, PERFTEST_CASES, PINGPONG_CASES, runCase, XRC_CASES } from './cases.js';

const LAYOUTS = Object.entries({ 'one host': oneHost, ...(needs('etcd') && { 'two hosts': twoHosts }) });
const COMMANDS = [...ALL_SIZES_CASES, ...PINGPONG_CASES, ...PERFTEST_CASES, ...XRC_CASES];
/** These flags change how a program calls the library, and nothing that a link carries. */
const LOCAL_VARIANT = / (-x 3|-e|-N)$/;

describe.each(LAYOUTS)('stock programs on %s', (name, layout) => {
  const scope = suiteScope();
  let pair: SitePair;
  beforeAll(async () => {
    pair = await ResidentSite.pair(await layout(scope));
  });
  const commands = COMMANDS.filter((command) => name === 'one host' || !LOCAL_VARIANT.test(command));
  it.concurrent.each(commands)('%s', (command) => runCase(pair, command));
});
