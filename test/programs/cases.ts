import assert from 'node:assert/strict';
import type { SitePair } from '../support/index.js';
import { resultRows, runPair } from './pair.js';

const product = (programs: string[], variants: string[]) =>
  programs.flatMap((program) => variants.map((variant) => `${program} ${variant}`.trim()));
const perftest = (operations: string[], kinds: string[]) =>
  operations.flatMap((operation) => kinds.map((kind) => `ib_${operation}_${kind}`));

const SIZED = ['send', 'write', 'read'];
const EVERY = [...SIZED, 'atomic'];
const BOTH = ['bw', 'lat'];

export const PINGPONG_CASES = [
  ...product(
    ['rc', 'uc', 'ud', 'srq'].map((type) => `ibv_${type}_pingpong -g 0`),
    ['', '-e', '-c'],
  ),
  'ibv_rc_pingpong -g 0 -N',
];

/** The NIC path has no XRC. */
export const XRC_CASES = [
  ...product(['ibv_xsrq_pingpong -g 0 -n 1000'], ['', '-e']),
  ...product([...perftest(EVERY, ['bw']), 'ib_send_lat'], ['-c XRC']),
];

export const PERFTEST_CASES = [
  ...product(perftest(EVERY, BOTH), ['', '-x 3', '-R']),
  ...product(perftest(EVERY, ['bw']), ['-b', '-q 16']),
  ...product(perftest(['send'], BOTH), ['-c UD', '-e']),
  ...product(perftest(['send', 'write'], BOTH), ['-c UC']),
];

/** Every size up to 8 MiB. */
export const ALL_SIZES_CASES = product(perftest(SIZED, BOTH), ['-a']);

/** Runs one stock command on both ends, and checks what it reports. */
export async function runCase(pair: SitePair, command: string, timeoutMs?: number) {
  const argv = command.split(' ');
  if (argv[0].startsWith('ibv_')) {
    const output = await runPair(pair, argv, timeoutMs);
    for (const text of [output.server, output.client]) {
      assert.match(text, argv[0].includes('xsrq') ? /^success$/m : /1000 iters in/);
      assert.doesNotMatch(text, /invalid data/);
    }
    return;
  }
  const allSizes = argv.includes('-a');
  const output = await runPair(pair, [...argv, '-n', allSizes ? '5' : '200'], timeoutMs);
  const rows = resultRows(output.client);
  assert.equal(rows.length, allSizes ? 23 : 1, output.client);
  for (const row of rows) assert.ok(row[4] > 0, output.client);
}
