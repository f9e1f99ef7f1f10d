import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { runOverCm, runPair } from '../programs/pair.js';
import { eventually, needs, type Router, run, type SitePair, twoHosts, VERBWAY } from '../support/index.js';
import { ResidentSite } from '../support/resident-site.js';
import { Site } from '../support/router.js';
import { suiteScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';

const FIELDS = {
  from: 'ip.src',
  opcode: 'infiniband.bth.opcode',
  qp: 'infiniband.bth.destqp',
  length: 'udp.length',
  asked: 'infiniband.reth.dmalen',
  requestQp: 'infiniband.cm.req.localqpn',
  replyQp: 'infiniband.cm.rep.localqpn',
  port: 'infiniband.cm.req.serviceid.dport',
  checksum: 'ip.checksum.status',
  original: 'infiniband.atomicacketh.origremdt',
  info: '_ws.col.Info',
};
const [SEND, WRITE, READ, RESPONSE, ACK, ATOMIC_ACK, FETCH_ADD, DATAGRAM] = [4, 10, 12, 16, 17, 18, 20, 100];
/** UDP, the base header and the ICRC. */
const OVERHEAD = 24;

async function decode(file: string) {
  const columns = Object.values(FIELDS).flatMap((field) => ['-e', field]);
  const text = await run(['tshark', '-n', '-r', file, '-o', 'ip.check_checksum:TRUE', '-T', 'fields', ...columns]);
  return text
    .split('\n')
    .filter(Boolean)
    .map((line) => {
      const cells = line.split('\t').map((cell) => (/^(0x[\da-f]+|\d+)$/.test(cell) ? Number(cell) : cell));
      return Object.fromEntries(Object.keys(FIELDS).map((name, index) => [name, cells[index]]));
    });
}

describe.runIf(needs('tshark', 'rping', 'etcd'))('verbway capture', () => {
  const scope = suiteScope();
  const directory = scope.directory();
  const pairs = {} as Record<'one host' | 'two hosts', SitePair>;
  let router: Router;
  let endpoint: string;
  let files = 0;

  beforeAll(async () => {
    const hosts = await twoHosts(scope);
    [router] = hosts.routers;
    pairs['two hosts'] = await ResidentSite.pair(hosts);
    const neighbour = new Site(router, hosts.client.namespace, { flags: ['--ip', '10.9.9.9'] });
    pairs['one host'] = { server: pairs['two hosts'].server, client: neighbour };
    [{ id: endpoint }] = await router.api('GET', '/v1/endpoints');
  });

  async function capture(...flags: string[]) {
    const file = join(directory, `${++files}.pcap`);
    const program = router.cli(['capture', endpoint, '--output', file, ...flags]);
    await program.printed(/capturing/);
    const end = async () => {
      program.signalGroup('SIGINT');
      await program.succeeded();
      return decode(file);
    };
    return { file, program, end };
  }

  function ping(pair: SitePair, port: number) {
    const common = ['rping', '-V', '-C', '3', '-S', '200', '-p', String(port), '-a', pair.server.address];
    return runOverCm(pair, [...common, '-s'], [...common, '-c']);
  }

  it.each(['one host', 'two hosts'] as const)("shows rping's connection and each operation, on %s", async (layout) => {
    const [pair, port] = [pairs[layout], 7100 + files];
    const { file, program, end } = await capture();
    await ping(pair, port);
    const packets = await end();
    expect(program.stderr).toContain(`${packets.length} packets captured, 0 dropped`);

    const handshake = packets.filter(({ qp }) => qp === 1);
    expect(handshake.map(({ info }) => String(info).match(/CM: (\w+)/)?.[1])).toEqual([
      ...['ConnectRequest', 'ConnectReply', 'ReadyToUse', 'DisconnectRequest', 'DisconnectReply'],
    ]);
    const [{ requestQp: clientQp, port: dialled }, { replyQp: serverQp }] = handshake;
    expect(dialled).toBe(port);
    const shown = (opcode: number) =>
      packets
        .filter((packet) => packet.opcode === opcode)
        .map(({ from, qp, length, asked }) => [from === pair.server.address, qp, Number(length) - OVERHEAD, asked]);
    const [out, back] = [
      [true, clientQp],
      [false, serverQp],
    ];
    const times = (count: number, ...rows: unknown[][]) => Array(count).fill(rows).flat();
    expect(shown(SEND)).toEqual(times(6, [...back, 16, ''], [...out, 16, '']));
    expect(shown(READ)).toEqual(times(3, [...out, 16, 200]));
    expect(shown(RESPONSE)).toEqual(times(3, [...back, 4 + 200, '']));
    expect(shown(WRITE)).toEqual(times(3, [...out, 16 + 200, 200]));
    expect(shown(ACK).length).toBeGreaterThan(5);
    expect(new Set(packets.map(({ checksum }) => checksum))).toEqual(new Set([1]));

    expect(readFileSync(file, 'latin1')).not.toContain('rdma-ping');
    expect(statSync(file).mode & 0o777).toBe(0o600);
    expect(router.log).toMatch(
      new RegExp(`"by":"uid \\d+".*/capture".*"endpoint":"${endpoint}".*a capture has ended`, 's'),
    );
  });

  it('keeps payloads when asked, and writes to standard output', async () => {
    const file = join(directory, 'piped.pcap');
    const argv = [...VERBWAY, 'capture', endpoint, '-o', '-', '-s', '0', '-c', '12', '--run-dir', router.runDir];
    const program = scope.start(['sh', '-c', 'exec "$@" >"$0"', file, ...argv]);
    await program.printed(/capturing/);
    await ping(pairs['two hosts'], 7200);
    await program.succeeded();
    expect(await decode(file)).toHaveLength(12);
    expect(readFileSync(file, 'latin1')).toContain('rdma-ping-0: ABCDEF');
  });

  it('takes traffic off its direct channel and gives it back, and cuts large messages at the MTU', async () => {
    const traffic = await Traffic.start(pairs['one host']);
    const takes = (path: string) =>
      eventually(async () =>
        expect(await router.api('GET', `/v1/endpoints/${endpoint}/qps`)).toMatchObject([{ path }]),
      );
    await takes('direct');
    const { file, program } = await capture('--count', '3000');
    await program.succeeded();
    await takes('direct');
    await traffic.finish();

    const packets = await decode(file);
    const opcodes = new Set(packets.map(({ opcode }) => opcode));
    expect([...opcodes].sort((a, b) => Number(a) - Number(b))).toEqual([
      ...[0, 1, 2, SEND, 6, 7, 8, WRITE, READ, 13, 14, 15, RESPONSE, ACK, ATOMIC_ACK, FETCH_ADD],
    ]);
    const first = packets.findIndex(({ opcode, asked }) => opcode === 6 && asked === 300000);
    const message = packets.slice(first).filter(({ opcode }) => [6, 7, 8].includes(Number(opcode)));
    const pieces = message.slice(0, message.findIndex(({ opcode }) => opcode === 8) + 1);
    expect(pieces.reduce((sum, { length }) => sum + Number(length) - OVERHEAD, -16)).toBe(300000);
    const [one, next] = packets.filter(({ opcode }) => opcode === ATOMIC_ACK).slice(1);
    expect(Number(next.original) - Number(one.original)).toBe(1);
  });

  it('shows datagrams', async () => {
    const { end } = await capture();
    await runPair(pairs['two hosts'], ['ibv_ud_pingpong', '-g', '0', '-s', '100', '-n', '5']);
    const packets = await end();
    expect(packets.map(({ opcode, length }) => [opcode, length])).toEqual(
      Array(10).fill([DATAGRAM, OVERHEAD + 8 + 100]),
    );
  });

  it('drops from a capture that nobody reads, while the traffic goes on', async () => {
    const { program } = await capture('--snap-length', '0');
    expect((await router.request('POST', `/v1/endpoints/${endpoint}/capture`, {})).status).toBe(409);
    program.signalGroup('SIGSTOP');
    const traffic = await Traffic.start(pairs['two hosts']);
    await traffic.advances(500);
    await traffic.finish();
    program.signalGroup('SIGCONT');
    program.signalGroup('SIGINT');
    await program.succeeded();
    expect(program.stderr).toMatch(/, [1-9]\d* dropped/);
  });

  it('ends with its endpoint, and leaves a file alone when it is refused', async () => {
    await router.api('PUT', '/v1/endpoints/brief', { tenant: 'default' });
    const file = join(directory, 'brief.pcap');
    const start = () => router.cli(['capture', 'brief', '--output', file]);
    const program = start();
    await program.printed(/capturing/);
    await router.api('DELETE', '/v1/endpoints/brief');
    await program.succeeded();
    expect((await start().finished()).stderr).toContain('no endpoint "brief"');
    expect(statSync(file).size).toBe(24);
  });
});
