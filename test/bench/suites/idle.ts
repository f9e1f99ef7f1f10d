import { built, oneHost } from '../../support/index.js';
import { probe, type Suite } from '../row.js';
import { idleCpuPercent, residentKib } from '../usage.js';

export default (async (scope) => {
  const { router, server } = await oneHost(scope);
  await server.start([built('crowd'), '50']).printed(/ready/);
  const { pid } = router.program;
  return [
    { probe: probe('router CPU, 100 idle QPs', '% of a core', () => idleCpuPercent(pid)), goal: { max: 1 } },
    { probe: probe('router memory, 100 idle QPs', 'MiB', async () => residentKib(pid) / 1024), goal: { max: 150 } },
  ];
}) satisfies Suite;
