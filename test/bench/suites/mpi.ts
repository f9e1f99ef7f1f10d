import { oneHost } from '../../support/index.js';
import { mpiRows } from '../mpi.js';
import type { Suite } from '../row.js';

export default (async (scope) => {
  const pair = await oneHost(scope);
  return [...mpiRows(scope, pair, 2, ['ping-pong', 'all-reduce']), ...mpiRows(scope, pair, 4, ['all-reduce'])];
}) satisfies Suite;
