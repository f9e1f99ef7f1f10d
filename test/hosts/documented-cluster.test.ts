import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect } from 'node:tls';
import { beforeAll, describe, expect, it } from 'vitest';
import { checkEtcdAccess } from '../../router/store/etcd/access.js';
import { Members } from '../../router/store/etcd/members.js';
import { initCluster, issueForEtcd, issueForHosts, revokeHosts } from '../../src/cli/cluster-certificates.js';
import { RestClient } from '../../src/common/rest-client.js';
import { Etcd, eventually, needs, type Program, ROOT, VERBWAY } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';
import { freePort, LOOPBACK } from './support.js';

/** What draws a reply from a server, unless TLS has refused the caller. */
const OPENINGS = {
  h2: 'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0',
  'http/1.1': 'GET /version HTTP/1.1\r\nHost: etcd\r\n\r\n',
};

describe.runIf(needs('etcd'))('the cluster of docs/cluster.md', () => {
  const scope = suiteScope();
  const root = scope.directory();
  const runDir = join(root, 'run');
  const manual = readFileSync(join(ROOT, 'docs/cluster.md'), 'utf8')
    .replaceAll('192.0.2.1', LOOPBACK)
    .replace(/\/(etc|var)\//g, `${root}$&`);
  const [certificates, etcd, router] = [...manual.matchAll(/```sh\n(.*?)```/gs)].map(([, script]) => script);
  const shell = (script: string) =>
    scope.start(['sh', '-ec', script.replace(/^ *verbway /gm, `${VERBWAY.join(' ')} `)], {
      cwd: root,
      env: { VERBWAY_RUN_DIR: runDir, ETCD_UNSUPPORTED_ARCH: process.arch === 'x64' ? undefined : process.arch },
    });
  const file = (...path: string[]) => join(root, 'certs', ...path);

  const [ROUTER, CLIENT, OTHER_CLIENT] = [
    `routers/hosts/${LOOPBACK}`,
    `etcd/hosts/${LOOPBACK}`,
    'etcd/hosts/192.0.2.2',
  ];

  const admits = (port: number, holder: string) => {
    const identity = holder && {
      cert: readFileSync(file(holder, 'tls.crt')),
      key: readFileSync(file(holder, 'tls.key')),
    };
    // etcd's peer port also checks the caller's address against its certificate.
    const options = { host: LOOPBACK, localAddress: LOOPBACK, port, rejectUnauthorized: false, ...identity };
    const protocol = port === 2380 ? 'http/1.1' : 'h2';
    return new Promise((resolve) => {
      const socket = connect({ ...options, ALPNProtocols: [protocol] }, () => socket.write(OPENINGS[protocol]));
      socket.on('data', () => resolve(true)).on('close', () => resolve(false));
      socket.on('error', () => {}).once('data', () => socket.destroy());
    });
  };

  let started: Program;

  beforeAll(async () => {
    await shell(certificates).succeeded();
    for (const [, from, to] of manual.matchAll(/\| `certs\/(\S+)` \| `(\/\S+)` \|/g)) {
      cpSync(file(from.replace('HOST', LOOPBACK)), to, { recursive: true });
    }
    await shell(etcd).printed(/ready to serve client requests/);
    started = shell(router);
    await started.printed(/router ready/);
  });

  it('stores tenants, and passes the doctor', async () => {
    await new RestClient({ runDir }).putTenant('blue', {});
    const report = await shell('verbway doctor').succeeded();
    expect(report).toMatch(/^ok +store: etcd, 1 tenants\nok +store access: .* wants a certificate$/m);
    expect(report).toMatch(/^ok +etcd certificate/m);
    expect(report).not.toMatch(/secrets|settings/);
    const log = started.stderr.trim().split('\n');
    expect(log.filter((line) => JSON.parse(line).level !== 'info')).toEqual([]);
  });

  it('opens each port to its own certificates only', async () => {
    const admitted = async (port: number) => {
      const holders = ['', ROUTER, CLIENT, 'etcd/member'];
      const outcomes = await Promise.all(holders.map((holder) => admits(port, holder)));
      return holders.filter((_, index) => outcomes[index]);
    };
    expect(await admitted(2379)).toEqual([CLIENT, 'etcd/member']);
    expect(await admitted(2380)).toEqual(['etcd/member']);
    expect(await admitted(7471)).toEqual([ROUTER]);
  });

  it('shuts one host out of etcd', async () => {
    expect(await admits(2379, OTHER_CLIENT)).toBe(true);
    const kept = 'kept';
    cpSync(file(OTHER_CLIENT), file(kept), { recursive: true });
    await revokeHosts(file('etcd'), ['192.0.2.2']);
    cpSync(file('etcd/ca.crl'), join(root, 'etc/verbway/etcd-member/ca.crl'));
    expect([await admits(2379, kept), await admits(2379, CLIENT)]).toEqual([false, true]);
  });

  it('never signs for etcd and routers with one authority', async () => {
    await expect(issueForEtcd(file('routers'), [LOOPBACK], 1)).rejects.toThrow('a directory of its own');
    await expect(initCluster(file('etcd'), [], 1)).rejects.toThrow('exists');
  });

  it('takes a renewed client certificate without a restart', async () => {
    const copy = testScope().directory();
    cpSync(file('etcd'), copy, { recursive: true });
    await issueForHosts(copy, [LOOPBACK], -0.5);
    const members = new Members([LOOPBACK], join(copy, 'hosts', LOOPBACK));
    testScope().defer(() => members.close());
    const read = () => members.range({ key: Buffer.from('any') });
    await expect(read()).rejects.toThrow();
    await issueForHosts(copy, [LOOPBACK], 1);
    await eventually(read, 10_000);
  });

  it.each([
    ['serves callers that have no certificate', []],
    ['has its peer port at http://', ['--client-cert-auth', '--trusted-ca-file', file('etcd/member/ca.crt')]],
  ])('reports an etcd with TLS that %s', async (detail, flags) => {
    const url = `https://${LOOPBACK}:${await freePort()}`;
    const pair = ['--cert-file', file('etcd/member/tls.crt'), '--key-file', file('etcd/member/tls.key')];
    await new Etcd(testScope(), url, undefined, [...pair, ...flags]).launch();
    const findings = await checkEtcdAccess([url], file(CLIENT));
    expect(findings).toMatchObject([{ outcome: 'fault', detail: expect.stringContaining(detail) }]);
  });
});
