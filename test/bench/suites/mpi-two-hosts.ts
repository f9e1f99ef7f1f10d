import { pinnedHosts } from '../hosts.js';
import { mpiRows } from '../mpi.js';
import type { Suite } from '../row.js';

/** Each rank takes the core of its host. */
const PINNED = ['sh', '-c', 'exec taskset -c $OMPI_COMM_WORLD_RANK "$@"', 'sh'];

export default (async (scope) =>
  mpiRows(scope, await pinnedHosts(scope, 'tls'), 2, ['ping-pong'], PINNED)) satisfies Suite;
