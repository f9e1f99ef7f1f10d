import { setTimeout as sleep } from 'node:timers/promises';
import { type SitePair, twoHosts } from '../../support/index.js';
import { tcpBaselines } from '../baselines.js';
import { bandwidth, latency, messageRate } from '../perftest.js';
import { probe, type Suite } from '../row.js';

const CONNECTIONS = 500;
const SETUP_STEPS = /^(create id|bind addr|resolve addr|resolve route|create qp|connect)\s*:\s*([\d.]+)/gm;

/** Counts every step from creating the id to being connected. */
async function connectionsPerSecond({ server, client }: SitePair) {
  const listener = server.start(['cmtime', '-c', String(CONNECTIONS)]);
  // cmtime does not say when it listens.
  await sleep(2000);
  const output = await client.run(['cmtime', '-s', server.address, '-c', String(CONNECTIONS)]);
  await listener.stop();
  const steps = [...output.matchAll(SETUP_STEPS)];
  if (steps.length < 5 || /error|fail/i.test(output)) throw new Error(`cmtime printed:\n${output}`);
  return (1000 * CONNECTIONS) / steps.reduce((sum, step) => sum + Number(step[2]), 0);
}

export default (async (scope) => {
  const pair = await twoHosts(scope);
  const tcp = tcpBaselines(pair);
  return [
    { probe: bandwidth(pair, 'ib_write_bw'), baseline: tcp.bandwidth, goal: { min: 0.6 } },
    { probe: bandwidth(pair, 'ib_read_bw'), baseline: tcp.bandwidth, goal: { min: 0.6 } },
    { probe: latency(pair, 'ib_send_lat'), baseline: tcp.sleepingLatency, goal: { max: 1 } },
    { probe: messageRate(pair), baseline: tcp.messageRate, goal: { min: 3 } },
    { probe: probe('cmtime, 500 at once', 'a second', () => connectionsPerSecond(pair)), goal: { min: 1000 } },
  ];
}) satisfies Suite;
