// Today's MPI libraries and UCX between two hosts, with no flag or variable that chooses a transport.
import { copyFileSync, symlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { finishPair } from '../programs/pair.js';
import { needs, ResidentSite, type SitePair, tool, twoHosts } from '../support/index.js';
import { SSHD } from '../support/sshd.js';
import { suiteScope } from '../support/vitest.js';
import { buildChecks, expectRight, Machine, MPICH, type MpiRun, mpiHosts, OPEN_MPI, throughVerbway } from './mpi.js';

const UCX_PERFTEST = tool('fabrics', 'bin/ucx_perftest');
const UCP_TESTS = [
  ...['tag', 'tag_sync', 'ucp_put', 'stream', 'ucp_am'].flatMap((kind) => [`${kind}_lat`, `${kind}_bw`]),
  ...['get', 'add', 'fadd', 'swap', 'cswap'].map((operation) => `ucp_${operation}`),
];
/** The target of a put or get has no event from any RDMA device, so there only the requester sleeps. */
const sleeping = (test: string) => `${test} -E sleep -I${/put|get/.test(test) ? ' -o' : ''}`;
/** The atomic tests end with a sleep for an event that they may have handled already. They hang over TCP too. */
const SLEEPS = /^(?!ucp_(f?add|c?swap))/;
const OSU = tool('osu', 'libexec/osu-micro-benchmarks/mpi');
const OSU_BENCHMARKS = [
  ...['latency', 'bibw'].map((name) => `pt2pt/osu_${name}`),
  ...['allreduce', 'alltoall', 'ibcast'].map((name) => `collective/osu_${name}`),
  'one-sided/osu_acc_latency',
];

describe.runIf(needs('root', 'etcd', SSHD))('current stacks with their defaults', () => {
  const scope = suiteScope();
  let pair: SitePair;
  let mpirun: MpiRun;
  beforeAll(async () => {
    pair = await ResidentSite.pair(await twoHosts(scope));
    mpirun = await mpiHosts(scope, pair);
  });

  it.runIf(needs(OPEN_MPI.launcher))('Open MPI 5, with two ranks on each host', async () => {
    const program = await buildChecks(scope, OPEN_MPI);
    await expectRight(pair, 4, () => mpirun(OPEN_MPI, [program], 2));
  });

  describe.runIf(needs(MPICH.launcher))('MPICH', () => {
    it.each([
      ['as it comes', []],
      ['in its libfabric mode', ['-genv', 'MPIR_CVAR_CH4_NETMOD', 'ofi']],
    ])('%s', async (_, mode) => {
      const program = await buildChecks(scope, MPICH);
      await expectRight(pair, 2, () => mpirun(MPICH, [...mode, program]));
    });

    // They come with MVAPICH, which has MPICH's ABI under another name. A copy no longer finds that library.
    it.runIf(needs(OSU)).each(OSU_BENCHMARKS)('%s -c', async (benchmark) => {
      const directory = scope.directory();
      const program = join(directory, basename(benchmark));
      copyFileSync(join(OSU, benchmark), program);
      symlinkSync(tool('mpich', 'lib/libmpi.so'), join(directory, 'libmpi.so.0'));
      const loading = ['-genv', 'LD_LIBRARY_PATH', `${directory}:${tool('mpich', 'lib')}`];
      const argv = [...loading, program, '-c', '-m', '16384:65536', '-i', '4', '-x', '1'];
      const output = await throughVerbway(pair, 4 << 16, () => mpirun(MPICH, argv));
      expect(output).toMatch(/^65536 .*(pass|passed)$/im);
      expect(output).not.toMatch(/fail/i);
    });
  });

  describe.runIf(needs(UCX_PERFTEST))('ucx_perftest', () => {
    let port = 19500;
    it('has no UCP test but these', async () => {
      const help = pair.server.start([UCX_PERFTEST, '-h']);
      await help.printed(/UCP only/);
      expect([...help.output.matchAll(/(\w+) - UCP /g)].map(([, name]) => name).sort()).toEqual(UCP_TESTS.toSorted());
    });

    it.each(UCP_TESTS.flatMap((test) => [`${test} -E poll`, ...(SLEEPS.test(test) ? [sleeping(test)] : [])]))(
      '-t %s',
      async (test) => {
        const listensOn = port++;
        const command = [UCX_PERFTEST, '-t', ...test.split(' '), '-n', '200', '-w', '10', '-p', String(listensOn)];
        const { client } = await throughVerbway(pair, 200 * 8, async () => {
          const server = new Machine(pair.server).start(command);
          await server.until('listened', () => pair.server.namespace.listens(listensOn));
          return finishPair({ server, client: new Machine(pair.client).start([...command, pair.server.address]) });
        });
        expect(client).toMatch(/^Final:\s+200\s/m);
        expect(client).not.toMatch(/UCX\s+(WARN|ERROR)/);
      },
    );
  });
});
