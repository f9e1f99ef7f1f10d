import { mpirun } from '../../applications/mpi.js';
import { built, oneHost } from '../../support/index.js';
import { figuresOf, KIB, MIB, type Suite, sizeText } from '../row.js';

const SIZES = [8, 4 * KIB, 128 * KIB, 4 * MIB];
// Ranks of one container share memory in both.
const OVER_VERBS =
  '--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=rc_verbs,ud_verbs,posix,self';
const OVER_TCP = '--mca pml ob1 --mca btl tcp,vader,self';

export default (async (scope) => {
  const pair = await oneHost(scope);
  const times = (transport: string, ranks: number) =>
    figuresOf(async () => {
      const yields = ranks > 2 ? ['--mca', 'mpi_yield_when_idle', '1'] : [];
      const output = await mpirun(
        scope,
        pair,
        [...transport.split(' '), ...yields, built('mpi-times'), ...SIZES.map(String)],
        ranks / 2,
      );
      return Object.fromEntries([...output.matchAll(/^(.+): (\S+)$/gm)].map(([, name, time]) => [name, Number(time)]));
    });
  return [2, 4].flatMap((ranks) => {
    const [verbs, tcp] = [times(OVER_VERBS, ranks), times(OVER_TCP, ranks)];
    return (ranks === 2 ? ['ping-pong', 'all-reduce'] : ['all-reduce']).flatMap((name) =>
      SIZES.map((bytes) => ({
        probe: verbs(`${name} ${bytes}`, `${name}, ${ranks} ranks, ${sizeText(bytes)}`, 'µs'),
        baseline: tcp(`${name} ${bytes}`, 'TCP', 'µs'),
      })),
    );
  });
}) satisfies Suite;
