import { built, eventually, type SitePair } from '../../support/index.js';
import { probe, type Suite } from '../row.js';
import { containers } from '../sites.js';
import { idleCpuPercent, residentKib } from '../usage.js';

/** Two processes that have used a direct channel, and now wait for their input. */
async function idleOnAChannel({ server, client }: SitePair) {
  const ends = [server, client].map((site) => site.start([built('idler')]));
  const cards = await Promise.all(ends.map((end) => end.printed(/card (\w+\n)/)));
  for (const [index, end] of ends.entries()) end.write(cards[1 - index][1]);
  await Promise.all(ends.map((end) => end.printed(/idle/)));
  await eventually(async () => {
    const { connections } = await server.router.api('GET', '/v1/traffic');
    return connections.filter(({ path }: { path: string }) => path === 'direct').length === 2;
  });
  return ends[0];
}

export default (async (scope) => {
  const pair = await containers(scope);
  await pair.server.start([built('crowd'), '50']).printed(/ready/);
  const program = await idleOnAChannel(pair);
  const { pid } = pair.server.router.program;
  return [
    { probe: probe('router CPU, 100 idle QPs and a channel', '% of a core', () => idleCpuPercent(pid)) },
    { probe: probe('CPU of an idle program with a channel', '% of a core', () => idleCpuPercent(program.pid)) },
    { probe: probe('router memory', 'MiB', async () => residentKib(pid) / 1024) },
  ];
}) satisfies Suite;
