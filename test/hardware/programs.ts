import assert from 'node:assert/strict';
import { resultRows, runOverCm, runPair } from '../programs/pair.js';
import type { SitePair } from '../support/index.js';

/** Each program once, and each way of running one once: the full product takes too long under emulation. */
export const PINGPONGS = ['rc -c', 'rc -e', 'rc -N', 'uc -c -e', 'ud -c -e', 'srq -c -e -q 3 -r 20'].map((words) =>
  words.replace(/^\w+/, 'ibv_$&_pingpong -g 0'),
);
export const PERFTESTS = [
  'ib_send_bw -b',
  'ib_write_bw -q 4 -s 4096',
  'ib_read_bw -x 3',
  'ib_atomic_bw',
  'ib_write_bw -R -s 1200000 -n 5',
  'ib_write_bw -c UC -s 4096',
  'ib_send_lat -c UD',
  // It reads an unset completion if the answer is reported before its own SEND.
  'ib_send_lat -e -n 200',
  'ib_write_lat',
  'ib_read_lat',
  'ib_atomic_lat',
];

export async function runPingpong(pair: SitePair, command: string, iterations = 40) {
  const output = await runPair(pair, [...command.split(' '), '-n', String(iterations)]);
  for (const text of Object.values(output)) {
    assert.match(text, new RegExp(`${iterations} iters in`));
    assert.doesNotMatch(text, /invalid data/);
  }
  return { seconds: Number(/iters in ([\d.]+) seconds/.exec(output.client)?.[1]) };
}

export async function runPerftest(pair: SitePair, command: string) {
  const [program, ...flags] = command.split(' ');
  const { client } = await runPair(pair, [program, '-n', '10', ...flags]);
  assert.equal(resultRows(client).length, 1, client);
}

export const finishOverCm = (pair: SitePair, serverCommand: string, clientCommand: string) =>
  runOverCm(pair, serverCommand.split(' '), clientCommand.split(' '));
