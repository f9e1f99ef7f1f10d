import { machine } from 'node:os';
import { beforeAll, describe, expect, it } from 'vitest';
import { finishPair } from '../programs/pair.js';
import {
  built,
  needs,
  oneHost,
  pairWith,
  ResidentSite,
  type SitePair,
  Steering,
  tool,
  twoHosts,
} from '../support/index.js';
import { SSHD } from '../support/sshd.js';
import { suiteScope } from '../support/vitest.js';
import { expectRight, type MpiRun, mpiHosts, SYSTEM_OPEN_MPI } from './mpi.js';

// conda-forge's libfabric comes without programs, so Debian's fi_pingpong is made to load it.
const LIBFABRICS = [
  ['the system', `/lib/${machine()}-linux-gnu/libfabric.so.1`, {}],
  ['conda-forge', tool('fabrics', 'lib/libfabric.so.1'), { LD_LIBRARY_PATH: tool('fabrics', 'lib') }],
] as const;
const UCX_PERFTESTS = [
  ['the system', 'ucx_perftest'],
  ['conda-forge', tool('fabrics', 'bin/ucx_perftest')],
] as const;

/** Between them the set-ups have each build of libfabric and UCX on a channel and on the switch. */
const SETUPS = [
  { way: 'direct', origin: 0, memories: ['staged'] },
  { way: 'switch', origin: 1, memories: ['staged'] },
  { way: 'flipping', origin: 1, memories: ['staged'] },
  { way: 'two hosts', origin: 0, memories: ['staged', 'mapped'] },
] as const;

let nextPort = 19000;

describe.each(SETUPS.filter(({ way }) => way !== 'two hosts' || needs('etcd')))('applications, $way', (setUp) => {
  const { way, origin, memories } = setUp;
  const scope = suiteScope();
  let pair: SitePair;
  let resident: SitePair;
  let steering: Steering | undefined;
  beforeAll(async () => {
    pair = await (way === 'two hosts' ? twoHosts : oneHost)(scope);
    resident = await ResidentSite.pair(pair);
    if (way !== 'two hosts') steering = await Steering.start(scope, pair.server.router, way);
  });
  const tenantFor = (memory: string) => (memory === 'staged' ? 'default' : memory);

  /** Runs a server that listens on a TCP port, then its client; gives the client's output. */
  async function runBoth(commands: (port: string) => [string[], string[]], env: Record<string, string> = {}) {
    const port = nextPort++;
    const [serverCommand, clientCommand] = commands(String(port));
    const server = resident.server.start(serverCommand, { env });
    await server.until('listened', () => pair.server.namespace.listens(port));
    return (await finishPair({ server, client: resident.client.start(clientCommand, { env }) })).client;
  }

  const [libfabricOrigin, library, env] = LIBFABRICS[origin];
  describe.runIf(needs('fi_pingpong', library))(`libfabric from ${libfabricOrigin}`, () => {
    it('is the one that fi_pingpong loads', async () => {
      expect(await resident.client.run(['sh', '-c', 'ldd "$(command -v fi_pingpong)"'], { env })).toContain(library);
    });

    it.each([
      ['msg', '262144', '40'],
      ['rdm', '64', '900'],
      ['rdm', '1048576', '10'],
      ['dgram', '1024', '900'],
    ])('fi_pingpong -e %s -S %s -I %s, checking the data', async (endpoint, size, count) => {
      const command = ['fi_pingpong', '-p', 'verbs', '-e', endpoint, '-S', size, '-I', count, '-c'];
      const output = await runBoth(
        (port) => [
          [...command, '-B', port],
          [...command, '-P', port, pair.server.address],
        ],
        env,
      );
      expect(output).toMatch(new RegExp(`^\\w+\\s+${count}\\s+=${count}\\s`, 'm'));
    });
  });

  const [ucxOrigin, perftest] = UCX_PERFTESTS[origin];
  describe.runIf(needs(perftest))(`UCX from ${ucxOrigin}`, () => {
    it.each([
      ['-t am_lat -d vway0:1 -x rc_verbs', 'all'],
      ['-t put_bw -d vway0:1 -x rc_verbs -D zcopy -s 65536', 'all'],
      ['-t am_lat -d vway0:1 -x ud_verbs', 'all'],
      ['-t tag_bw -s 262144', 'rc_verbs,ud_verbs:aux'],
      ['-t tag_lat -E sleep -I', 'rc_verbs,ud_verbs:aux'],
      ['-t tag_bw -s 65536', 'ud_verbs'],
    ])('ucx_perftest %s, UCX_TLS=%s', async (test, transports) => {
      const command = [perftest, ...test.split(' '), '-n', '1000', '-w', '10'];
      const output = await runBoth(
        (port) => [
          [...command, '-p', port],
          [...command, '-p', port, pair.server.address],
        ],
        { UCX_TLS: transports },
      );
      expect(output).toMatch(/^Final:\s+1000\s/m);
      expect(output).not.toMatch(/UCX\s+(WARN|ERROR)/);
    });
  });

  describe.runIf(needs('root', 'mpirun', SSHD, built('mpi-checks'))).each(memories)('Open MPI, %s', (memory) => {
    // Each has port 22 in turn.
    const ownScope = suiteScope();
    let sites: SitePair;
    let mpirun: MpiRun;
    beforeAll(async () => {
      sites = memory === 'staged' ? resident : pairWith(pair, { memory, tenant: tenantFor(memory) });
      mpirun = await mpiHosts(ownScope, sites);
    });

    it.each([
      ['as it comes', []],
      ['over libfabric', '--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include verbs;ofi_rxm'.split(' ')],
    ])('%s', (_, flags) => expectRight(sites, 2, () => mpirun(SYSTEM_OPEN_MPI, [...flags, built('mpi-checks')])));
  });

  it.each(memories)('a program that works as NCCL does, %s', async (memory) => {
    const options = { memory, tenant: tenantFor(memory) };
    const ends = [
      pair.client.start([built('nccl-style'), 'send'], options),
      pair.server.start([built('nccl-style'), 'receive'], options),
    ];
    const cards = await Promise.all(ends.map((end) => end.printed(/card (\w+\n)/)));
    for (const [index, end] of ends.entries()) end.write(cards[1 - index][1]);
    await Promise.all(ends.map((end) => end.printed(/fatal events\n/)));
    for (const end of ends) {
      end.child.stdin?.end();
      expect(await end.succeeded()).toContain('64 messages, 0 fatal events');
    }
  });

  if (way !== 'two hosts') it('took that course', () => steering?.assertTaken(3));
});
