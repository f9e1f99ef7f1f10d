import { type MpiRun, mpiHosts, SYSTEM_OPEN_MPI } from '../applications/mpi.js';
import { built, type Scope, type SitePair } from '../support/index.js';
import { figuresOf, KIB, MIB, type Row, sizeText } from './row.js';

const SIZES = [8, 4 * KIB, 128 * KIB, 4 * MIB];
// Ranks of one container share memory in both.
const OVER_TCP = '--mca pml ob1 --mca btl tcp,vader,self'.split(' ');
/** One sshd for each pair of sites. */
const hosts = new WeakMap<SitePair, Promise<MpiRun>>();

/** The named figures of mpi-times.c, against the same MPI over TCP. `prefix` goes before each rank's command. */
export function mpiRows(scope: Scope, pair: SitePair, ranks: number, names: string[], prefix: string[] = []): Row[] {
  const [verbs, tcp] = [[], OVER_TCP].map((transport) =>
    figuresOf(async () => {
      const yields = ranks > 2 ? ['--mca', 'mpi_yield_when_idle', '1'] : [];
      const command = [...transport, ...yields, ...prefix, built('mpi-times'), ...SIZES.map(String)];
      if (!hosts.has(pair)) hosts.set(pair, mpiHosts(scope, pair));
      const mpirun = (await hosts.get(pair)) as MpiRun;
      const output = await mpirun(SYSTEM_OPEN_MPI, command, ranks / 2);
      return Object.fromEntries([...output.matchAll(/^(.+): (\S+)$/gm)].map(([, name, time]) => [name, Number(time)]));
    }),
  );
  return names.flatMap((name) =>
    SIZES.map((bytes) => ({
      probe: verbs(`${name} ${bytes}`, `${name}, ${ranks} ranks, ${sizeText(bytes)}`, 'µs'),
      baseline: tcp(`${name} ${bytes}`, 'TCP', 'µs'),
    })),
  );
}
