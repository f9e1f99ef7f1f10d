import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { beforeAll, describe, expect, it } from 'vitest';
import { runCmtime } from '../programs/cmtime.js';
import { finishPair, runOverCm } from '../programs/pair.js';
import { aided, LISTENING } from '../programs/stock-aid.js';
import { needs, oneHost, pairWith, type SitePair, twoHosts } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { freshPort } from './shell.js';

const LAYOUTS = { 'one host': oneHost, 'two hosts': twoHosts };

let lastTenant = 0;

/** Each case has a tenant of its own, and so its own ports. */
const isolated = (pair: SitePair) => pairWith(pair, { tenant: `case-${++lastTenant}` });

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
    const output = await runOverCm(
      isolated(hosts),
      [...common, '-s', '-a', wildcard],
      [...common, '-c', '-a', address],
    );
    expect(output.client.match(/^ping data: rdma-ping-\d+: /gm)).toHaveLength(20);
    expect(output.server.match(/^server ping data: rdma-ping-\d+: /gm)).toHaveLength(20);
  });

  it.concurrent('ucmatose, migrating its ids', async () => {
    const common = ['ucmatose', '-c', '8', '-C', '20', '-m'];
    const output = await runOverCm(isolated(hosts), common, [...common, '-s', hosts.server.address]);
    for (const text of [output.server, output.client])
      expect(text).toMatch(/data transfers complete[\s\S]*return status 0/);
  });

  it.concurrent('udaddy', async () => {
    const common = ['udaddy', '-c', '4', '-C', '20'];
    const output = await runOverCm(isolated(hosts), common, [...common, '-s', hosts.server.address]);
    for (const text of [output.server, output.client])
      expect(text).toMatch(/data transfers complete[\s\S]*return status 0/);
  });

  it.concurrent('cmtime, 500 connections at once', () => runCmtime(isolated(hosts), 500));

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
    const repeated = (command: string) => ['sh', '-ec', `for i in $(seq 200); do ${command}; done`];
    const server = pair.server.start(aided(repeated('rdma_server')));
    const client = pair.client.start(repeated(`read -r go; rdma_client -s ${pair.server.address}`));
    createInterface(server.child.stderr as Readable).on('line', (line) => {
      if (`${line}\n` === LISTENING) client.write('go\n');
    });
    const output = await finishPair({ server, client });
    expect(output.server.match(/rdma_server: end 0/g)).toHaveLength(200);
    expect(output.client.match(/rdma_client: end 0/g)).toHaveLength(200);
  });
});
