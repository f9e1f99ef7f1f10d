import { randomBytes } from 'node:crypto';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { eventually, needs, oneHost, ResidentSite, type SitePair, twoHosts } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { freshPort, RSPRELOAD, runIperf, runStream, serve } from './programs.js';

const LAYOUTS = { 'one host': oneHost, 'two hosts': twoHosts };
const MIB = 2 ** 20;
const isRunnable = needs('userns', 'etcd', 'rstream', 'iperf3', RSPRELOAD, '/etc/rdma');

describe.runIf(isRunnable).each(Object.entries(LAYOUTS))('rsocket programs on %s', (_, layout) => {
  const scope = suiteScope();
  let pair: SitePair;
  beforeAll(async () => {
    pair = await ResidentSite.pair(await layout(scope));
  });

  /** Runs `action`, and sees from the server's router that so many bytes came by RDMA. */
  async function carrying<T>(bytes: number, action: () => Promise<T>) {
    const received = () => pair.server.router.metric('verbway_tenant_received_bytes_total');
    const before = await received();
    const result = await action();
    await eventually(async () => expect((await received()) - before).toBeGreaterThanOrEqual(bytes));
    return result;
  }

  it.each([
    'rstream -T v -S 1000003 -C 2 -I 2',
    'rstream -T v -T b -S 67 -C 1000 -I 2',
    'rstream -T v -T a -T r -S 70001 -C 10 -I 2 -B 5000',
    'riostream -T v -S 1000003 -C 2 -I 2',
    'riostream -T v -T b -S 60 -C 1 -I 20',
  ])('%s', async (command) => {
    const [size, count, iterations] = command.match(/\d+/g)?.map(Number) ?? [];
    expect(await carrying(size * count * iterations, () => runStream(pair, command))).toMatch(/^custom /m);
  });

  it('udpong', async () => {
    const common = ['udpong', '-T', 'b', '-p', freshPort()];
    const server = await serve(pair.server, [...common, '-b', pair.server.address]);
    const argv = [...common, '-T', 'e', '-S', '1000', '-C', '500', '-s', pair.server.address];
    expect(await carrying(400 * 1000, () => pair.client.run(argv))).toMatch(/^custom +1000 +1k /m);
    await server.stop();
  });

  it('rcopy', async () => {
    const [from, to] = ['from', 'to'].map((name) => join(scope.directory(), name));
    const bytes = randomBytes(5 * MIB + 1);
    writeFileSync(from, bytes);
    const port = freshPort();
    const server = await serve(pair.server, ['rcopy', '-p', port]);
    await carrying(bytes.length, () => pair.client.run(['rcopy', from, `${pair.server.address}:${to}`, '-p', port]));
    expect(readFileSync(to).equals(bytes)).toBe(true);
    await server.stop();
  });

  it('iperf3 under librspreload.so, with three streams each way', async () => {
    const { end } = await carrying(MIB, () => runIperf(pair, '--bidir -P 3 -n 256M'));
    expect(end.sender_tcp_congestion).toBe('rdma');
    expect(end.sum_received.bytes).toBeGreaterThan(0);
    expect(end.sum_received_bidir_reverse.bytes).toBeGreaterThan(0);
  });

  it.runIf(layout === oneHost)('takes defaults from /etc/rdma/rsocket, as editors save them', async () => {
    const folder = scope.directory();
    mkdirSync(join(folder, 'rsocket'));
    writeFileSync(join(folder, 'rsocket/mem_default'), '\ufeff 65536\r\n');
    writeFileSync(join(folder, 'rsocket/wmem_default'), '64k\n');
    const withFolder = ['unshare', '--mount', 'sh', '-c', 'mount --bind "$0" /etc/rdma && exec "$@"', folder];
    const { start } = await runIperf(pair, '-n 1', [[], withFolder]);
    expect(start).toMatchObject({ rcvbuf_actual: 65536, sndbuf_actual: 512 * 1024 });
  });

  it('iperf3 under librspreload.so, with datagrams', async () => {
    const { end } = await carrying(MIB / 32, () => runIperf(pair, '-u -b 50M -n 2M'));
    expect(end.sum.packets).toBeGreaterThan(1000);
  });
});
