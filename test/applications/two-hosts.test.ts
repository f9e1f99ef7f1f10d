import { machine } from 'node:os';
import { beforeAll, describe, expect, it } from 'vitest';
import { finishPair } from '../programs/pair.js';
import { built, eventually, needs, pairWith, type SitePair, tool, twoHosts } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { allReduce } from './mpi.js';

describe.runIf(needs('etcd'))('applications between two hosts', () => {
  const scope = suiteScope();
  let pair: SitePair;
  let nextPort = 19000;
  beforeAll(async () => {
    pair = await twoHosts(scope);
  });

  /** Runs a server that listens on a TCP port, then its client; gives the client's output. */
  async function runBoth(commands: (port: string) => [string[], string[]], env: Record<string, string> = {}) {
    const port = nextPort++;
    const [serverCommand, clientCommand] = commands(String(port));
    const server = pair.server.start(serverCommand, { env });
    await server.until('listened', () => pair.server.namespace.listens(port));
    return (await finishPair({ server, client: pair.client.start(clientCommand, { env }) })).client;
  }

  // conda-forge's libfabric comes without programs, so Debian's fi_pingpong is made to load it.
  for (const [origin, library, env] of [
    ['the system', `/lib/${machine()}-linux-gnu/libfabric.so.1`, {}],
    ['conda-forge', tool('fabrics', 'lib/libfabric.so.1'), { LD_LIBRARY_PATH: tool('fabrics', 'lib') }],
  ] as const) {
    describe.runIf(needs('fi_pingpong', library))(`libfabric from ${origin}`, () => {
      it('is the one that fi_pingpong loads', async () => {
        expect(await pair.client.run(['sh', '-c', 'ldd "$(command -v fi_pingpong)"'], { env })).toContain(library);
      });

      it.concurrent.each([
        ['msg', '262144'],
        ['rdm', '64'],
        ['rdm', '1048576'],
        ['dgram', '1024'],
      ])('fi_pingpong -e %s -S %s, checking the data', async (endpoint, size) => {
        const command = ['fi_pingpong', '-p', 'verbs', '-e', endpoint, '-S', size, '-I', '10', '-c'];
        const output = await runBoth(
          (port) => [
            [...command, '-B', port],
            [...command, '-P', port, pair.server.address],
          ],
          env,
        );
        expect(output).toMatch(/^\w+\s+10\s+=10\s/m);
      });
    });
  }

  for (const [origin, perftest] of [
    ['the system', 'ucx_perftest'],
    ['conda-forge', tool('fabrics', 'bin/ucx_perftest')],
  ]) {
    describe.runIf(needs(perftest))(`UCX from ${origin}`, () => {
      it.concurrent.each([
        ['-t am_lat -d vway0:1 -x rc_verbs', 'all'],
        ['-t put_bw -d vway0:1 -x rc_verbs -D zcopy -s 65536', 'all'],
        ['-t am_lat -d vway0:1 -x ud_verbs', 'all'],
        ['-t tag_bw -s 262144', 'rc_verbs,ud_verbs:aux'],
        ['-t tag_bw -s 65536', 'ud_verbs'],
      ])('ucx_perftest %s, UCX_TLS=%s', async (test, transports) => {
        const command = [perftest, ...test.split(' '), '-n', '100', '-w', '10'];
        const output = await runBoth(
          (port) => [
            [...command, '-p', port],
            [...command, '-p', port, pair.server.address],
          ],
          { UCX_TLS: transports },
        );
        expect(output).toMatch(/^Final:\s+100\s/m);
        expect(output).not.toMatch(/UCX\s+(WARN|ERROR)/);
      });
    });
  }

  describe.runIf(needs('root', 'mpirun', built('all-reduce'))).each(['staged', 'mapped'] as const)(
    'Open MPI, %s',
    (memory) => {
      it.each([
        ['UCX', '--mca pml ucx -x UCX_TLS=rc_verbs,ud_verbs,self'],
        ['libfabric', '--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include verbs;ofi_rxm'],
      ])('all-reduces over %s', async (_, transport) => {
        const tenant = `mpi-${nextPort++}`;
        const output = await allReduce(scope, pairWith(pair, { memory, tenant }), transport.split(' '));
        expect(output.trim().split('\n').sort()).toEqual([0, 1, 2, 3].map((rank) => `rank ${rank} of 4 is right`));
        // Four vectors of 1 MiB must have left each host, and MPI must not have found another way for them.
        for (const { router } of [pair.server, pair.client]) {
          await eventually(
            async () => (await router.metric('verbway_tenant_posted_bytes_total', { tenant })) > 4 << 20,
          );
        }
      });
    },
  );

  it.each(['staged', 'mapped'] as const)('a program that works as NCCL does, %s', async (memory) => {
    const options = { memory, tenant: memory };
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
});
