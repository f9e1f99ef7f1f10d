import { constants } from 'node:os';
import { beforeAll, describe, expect, it } from 'vitest';
import { finishPair } from '../programs/pair.js';
import { needs, oneHost, pairWith, type Site, type SitePair, twoHosts } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { freshPort, usedBy } from './shell.js';

const LAYOUTS = { 'one host': oneHost, 'two hosts': twoHosts };

let lastTenant = 0;

/** Each case has a tenant of its own, whose count of ids shows when the server has bound its port. */
const isolated = (pair: SitePair) => pairWith(pair, { tenant: `case-${++lastTenant}` });

async function startServer(site: Site, argv: string[]) {
  const server = site.start(argv);
  const holdsAnId = async () => (await usedBy(site).catch(() => undefined))?.cmIds > 0;
  await server.until('bound its port', holdsAnId, 90_000);
  return server;
}

/** The server listens a moment after it has bound, so a client that finds no listener (reason 8, or 1 for UD) tries again. */
async function runBoth(pair: SitePair, serverArgv: string[], clientArgv: string[]) {
  const server = await startServer(pair.server, serverArgv);
  for (;;) {
    const client = await pair.client.start(clientArgv).finished();
    const early = /REJECTED, error:? 8\b|UNREACHABLE, error: 1\b/.test(client.output) && server.status === undefined;
    if (!early) return finishPair({ server, client });
  }
}

/** cmtime's server takes from an empty work list, and crashes, if a wake-up comes late. That alone is tried again. */
async function runCmtime(hosts: SitePair) {
  const cmtime = ['sh', '-c', 'ulimit -n "$(ulimit -Hn)" && exec cmtime "$@"', 'sh'];
  for (let attempt = 0; ; attempt++) {
    const pair = isolated(hosts);
    const server = await startServer(pair.server, cmtime);
    const client = await pair.client.start([...cmtime, '-s', hosts.server.address, '-c', '500']).finished();
    await server.stop();
    const crashed = server.status === 'SIGSEGV' || server.status === 128 + constants.signals.SIGSEGV;
    if (!crashed || attempt === 2) return { server, client };
  }
}

describe.runIf(needs('userns', 'rping', 'etcd')).each(Object.entries(LAYOUTS))('stock programs on %s', (_, layout) => {
  const scope = suiteScope();
  let hosts: SitePair;
  beforeAll(async () => {
    hosts = await layout(scope);
  });

  it.concurrent.each([
    ['IPv4', 0, '0.0.0.0'],
    ['IPv6', 1, '::'],
  ])('rping -V over %s', async (_, index, wildcard) => {
    const common = ['rping', '-V', '-v', '-C', '20', '-S', '200', '-p', String(freshPort())];
    const address = hosts.server.namespace.addresses[index];
    const output = await runBoth(isolated(hosts), [...common, '-s', '-a', wildcard], [...common, '-c', '-a', address]);
    expect(output.client.match(/^ping data: rdma-ping-\d+: /gm)).toHaveLength(20);
    expect(output.server.match(/^server ping data: rdma-ping-\d+: /gm)).toHaveLength(20);
  });

  it.concurrent('ucmatose, migrating its ids', async () => {
    const common = ['ucmatose', '-c', '8', '-C', '20', '-m'];
    const output = await runBoth(isolated(hosts), common, [...common, '-s', hosts.server.address]);
    for (const text of [output.server, output.client])
      expect(text).toMatch(/data transfers complete[\s\S]*return status 0/);
  });

  it.concurrent('udaddy', async () => {
    const common = ['udaddy', '-c', '4', '-C', '20'];
    const output = await runBoth(isolated(hosts), common, [...common, '-s', hosts.server.address]);
    for (const text of [output.server, output.client])
      expect(text).toMatch(/data transfers complete[\s\S]*return status 0/);
  });

  it.concurrent('cmtime, 500 connections at once', async () => {
    const { server, client } = await runCmtime(hosts);
    expect(client.output).toMatch(/^connect +: /m);
    expect(client.output + server.output).not.toMatch(/error|fail/);
    expect(client.status).toBe(0);
  });

  it.concurrent('mckey', async () => {
    const pair = isolated(hosts);
    const common = ['stdbuf', '-oL', 'mckey', '-m', '239.1.2.3', '-C', '10'];
    const receiver = pair.server.start([...common, '-b', pair.server.address]);
    await receiver.printed(/joined dgid/);
    const output = await finishPair({ server: receiver, client: pair.client.start([...common, '-s']) });
    expect(output.server).toMatch(/data transfers complete[\s\S]*return status 0/);
  });

  it.concurrent('rdma_server and rdma_client, 200 times running', async () => {
    const pair = isolated(hosts);
    const server = await startServer(pair.server, ['sh', '-ec', 'for i in $(seq 200); do rdma_server; done']);
    // Only finding no listener yet is forgiven.
    const client = pair.client.start([
      'sh',
      '-c',
      `for i in $(seq 200); do
         until out=$(rdma_client -s "$0" 2>&1); do
           case $out in *"rdma_connect: Connection refused"*) ;; *) echo "$out"; exit 1 ;; esac
         done
         echo "$out"
       done`,
      pair.server.address,
    ]);
    const output = await finishPair({ server, client });
    expect(output.server.match(/rdma_server: end 0/g)).toHaveLength(200);
    expect(output.client.match(/rdma_client: end 0/g)).toHaveLength(200);
  });
});
