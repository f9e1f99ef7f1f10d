import assert from 'node:assert/strict';
import { join } from 'node:path';
import { eventually, type RunOptions, run, type Scope, Site, type SitePair, tool } from '../support/index.js';
import { Ssh } from '../support/sshd.js';

/** An MPI library, and the flags that say no more than where the ranks run. */
export interface Mpi {
  launcher: string;
  placing(hosts: string[]): string[];
}

// Both hosts have the same cores, so no rank is bound.
const openMpi = (launcher: string): Mpi => ({
  launcher,
  placing: (hosts) => ['--allow-run-as-root', '--bind-to', 'none', '--host', hosts.join(',')],
});
export const SYSTEM_OPEN_MPI = openMpi('mpirun');
export const OPEN_MPI = openMpi(tool('openmpi', 'bin/mpirun'));
export const MPICH: Mpi = { launcher: tool('mpich', 'bin/mpiexec'), placing: (hosts) => ['-hosts', hosts.join(',')] };

/** Builds mpi-checks.c against one of conda-forge's libraries. */
export async function buildChecks(scope: Scope, { launcher }: Mpi) {
  const [prefix, program] = [join(launcher, '../..'), join(scope.directory(), 'mpi-checks')];
  const library = [`-I${prefix}/include`, `-L${prefix}/lib`, `-Wl,-rpath,${prefix}/lib`, '-lmpi'];
  await run(['cc', '-O1', '-o', program, join(import.meta.dirname, 'mpi-checks.c'), ...library]);
  return program;
}

/** A site that passes for a machine of its own: UCX shares memory within an IPC namespace, and MPI within a host name. */
export class Machine extends Site {
  constructor(private readonly site: Site) {
    super(site.router, site.namespace, site.options);
  }

  override start(argv: string[], options?: RunOptions) {
    const named = ['sh', '-c', `hostname ${this.address} && exec "$@"`, 'sh'];
    return this.site.start(['unshare', '--uts', '--ipc', ...named, ...argv], options);
  }
}

/** Gives what `action` does, once the counters of the sites' routers show `bytes` more. */
export async function throughVerbway<T>({ server, client }: SitePair, bytes: number, action: () => Promise<T>) {
  const labels = { tenant: server.options.tenant ?? 'default' };
  const posted = async () => {
    const routers = [...new Set([server.router, client.router])];
    const totals = await Promise.all(
      routers.map((router) => router.metric('verbway_tenant_posted_bytes_total', labels)),
    );
    return totals.reduce((sum, total) => sum + total);
  };
  const before = await posted();
  const result = await action();
  await eventually(async () => {
    const moved = (await posted()) - before;
    assert.ok(moved >= bytes, `only ${moved} bytes went through Verbway`);
  }, 10_000);
  return result;
}

/** Starts sshd at the client's site. Gives the function that runs a job from the server's, with ranks at both. */
export async function mpiHosts(scope: Scope, pair: SitePair) {
  const ssh = await Ssh.create(scope);
  const sshd = await ssh.serve(new Machine(pair.client));
  scope.defer(() => sshd.stop());
  const env = { TMPDIR: scope.directory(), PATH: `${ssh.binDirectory}:${process.env.PATH}` };
  return (mpi: Mpi, argv: string[], ranksPerSite = 1, timeoutMs?: number) => {
    const hosts = [pair.server, pair.client].map(({ address }) => `${address}:${ranksPerSite}`);
    const launch = [mpi.launcher, ...mpi.placing(hosts), '-n', String(2 * ranksPerSite)];
    return new Machine(pair.server).start([...launch, ...argv], { env }).succeeded(timeoutMs);
  };
}
export type MpiRun = Awaited<ReturnType<typeof mpiHosts>>;

/** For a job of mpi-checks. Between the sites it sends and reduces 8 MiB each, and 6 MiB go through windows. */
export async function expectRight(pair: SitePair, ranks: number, job: () => Promise<string>) {
  const output = await throughVerbway(pair, 20 << 20, job);
  const verdicts = Array.from({ length: ranks }, (_, rank) => `rank ${rank} of ${ranks} is right`);
  assert.deepEqual(output.trim().split('\n').sort(), verdicts);
}
