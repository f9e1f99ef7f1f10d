import { X509Certificate } from 'node:crypto';
import { copyFileSync, cpSync, existsSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Client, credentials } from '@grpc/grpc-js';
import { beforeAll, describe, expect, it } from 'vitest';
import { Certificates } from '../../router/cluster/certificates.js';
import { DELIVER } from '../../router/cluster/protocol.js';
import { Authority, hostFolder } from '../../src/cli/certificate-authority.js';
import { initCluster, issueForHosts, renewCluster, revokeHosts } from '../../src/cli/cluster-certificates.js';
import { routerNamedIn } from '../../src/common/router-names.js';
import { type KeyPair, makeCertificate, routerHolder } from '../../src/common/x509.js';
import { eventually, run, VERBWAY } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';
import { SharedStore, startNode } from './nodes.js';
import { recordingLog } from './support.js';

type Node = Awaited<ReturnType<typeof startNode>>;

const suite = suiteScope();
const [ours, theirs] = [suite.directory(), suite.directory()];
beforeAll(() => Promise.all([initCluster(ours, ['a', 'b', 'c'], 30), initCluster(theirs, ['a', 'b'], 30)]));

function copyOf(directory: string) {
  const copy = testScope().directory();
  cpSync(directory, copy, { recursive: true });
  return copy;
}

const read = (directory: string, name: string) => readFileSync(join(directory, name), 'utf8');
const pairIn = (folder: string) => ({ cert: read(folder, 'tls.crt'), key: read(folder, 'tls.key') });

/** What `target` does with a caller that shows `pair`, and says that it is the router `claimed`. */
function call(target: Node, claimed: Node, pair?: KeyPair) {
  const options = { 'grpc.ssl_target_name_override': 'verbway-router', 'grpc.enable_http_proxy': 0 };
  const [key, cert] = pair ? [Buffer.from(pair.key), Buffer.from(pair.cert)] : [];
  const authority = Buffer.from(target.self.certificate ?? read(ours, 'ca.crt'));
  const tls = credentials.createSsl(authority, key, cert, { checkServerIdentity: () => undefined });
  const client = new Client(`127.0.0.1:${target.self.peerPort}`, tls, options);
  testScope().defer(() => client.close());
  const stream = client.makeBidiStreamRequest(DELIVER.path, DELIVER.requestSerialize, DELIVER.responseDeserialize);
  const { id: host, startedAt } = claimed.self;
  const opening = { host, startedAt, receiverStartedAt: target.self.startedAt, session: 's' };
  stream.write({ opening, sequence: 0, envelopes: [] });
  return new Promise((resolve) => stream.on('data', () => resolve('served')).on('error', () => resolve('refused')));
}

describe('verbway cluster', () => {
  it('gives each host a key of its own, overwrites nothing, and renews under the same authority', async () => {
    const scope = testScope();
    const directory = join(scope.directory(), 'new', 'tls');
    const cluster = (...args: string[]) => scope.start([...VERBWAY, 'cluster', ...args]).finished();
    const hosts = ['192.0.2.1', 'fd00::1', "../it's/é b"];
    expect((await cluster('init', directory, ...hosts, '--days', '2')).status).toBe(0);
    const folders = hosts.map((host) => hostFolder(directory, host));
    expect(new Set(folders.map((folder) => read(folder, 'tls.key'))).size).toBe(3);
    expect(folders.map((folder) => join(folder, '..'))).toEqual(Array(3).fill(join(directory, 'hosts')));
    for (const key of [join(directory, 'ca.key'), join(folders[0], 'tls.key')]) {
      expect(statSync(key).mode & 0o777).toBe(0o600);
    }
    const authority = new X509Certificate(read(directory, 'ca.crt'));
    expect(await cluster('init', directory)).toMatchObject({ status: 1, stderr: expect.stringContaining('exists') });
    expect((await cluster('renew', directory)).status).toBe(0);
    const renewed = folders.map((folder) => new X509Certificate(read(folder, 'tls.crt')));
    expect(renewed.map(routerNamedIn)).toEqual(hosts);
    expect(renewed[0].verify(authority.publicKey)).toBe(true);
    expect(Math.round((Date.parse(renewed[0].validTo) - Date.now()) / 86_400_000)).toBe(365);
    rmSync(join(directory, 'ca.key'));
    await expect(renewCluster(directory, 1)).rejects.toThrow('it needs ca.crt and ca.key');
  });

  it('withdraws all that a host has had, in a list that OpenSSL reads', async () => {
    const directory = copyOf(ours);
    const first = copyOf(hostFolder(directory, 'b'));
    await renewCluster(directory, 1);
    await expect(revokeHosts(directory, ['b', 'x'])).rejects.toThrow('nothing to "x", only to: a, b, c');
    expect(await run([...VERBWAY, 'cluster', 'revoke', directory, 'b'])).toContain('Added 2 certificates');
    expect((await renewCluster(directory, 1)).length).toBe(2);
    expect(existsSync(hostFolder(directory, 'b'))).toBe(false);
    const list = ['-inform', 'DER', '-in', join(hostFolder(directory, 'a'), 'ca.crl')];
    const text = await run(['openssl', 'crl', ...list, '-CAfile', join(directory, 'ca.crt'), '-text']);
    expect(text).toContain(new X509Certificate(read(first, 'tls.crt')).serialNumber);
  });
});

describe('--tls-dir', () => {
  const from =
    (authority: string, host: string, ...names: string[]) =>
    (folder: string) => {
      for (const name of names) copyFileSync(join(hostFolder(authority, host), name), join(folder, name));
    };
  const shared = { commonName: 'verbway-router', uses: routerHolder('').uses, hosts: ['verbway-router'] };
  const issuing = (holder: typeof shared | undefined, days: number) => async (folder: string) =>
    (await Authority.open(copyOf(ours))).issue(folder, holder ?? routerHolder('a'), days);
  const revoking = (authority: string) => async (folder: string) => {
    const copy = copyOf(authority);
    await revokeHosts(copy, ['a']);
    copyFileSync(join(copy, 'ca.crl'), join(folder, 'ca.crl'));
  };

  it.each<[string, (directory: string) => unknown]>([
    ['cannot read .*tls.key: ENOENT', (directory) => rmSync(join(directory, 'tls.key'))],
    ['tls.crt does not hold a certificate', (directory) => writeFileSync(join(directory, 'tls.crt'), 'hello')],
    ['tls.key is not the key of', from(theirs, 'a', 'tls.key')],
    ['tls.crt is not signed by', from(theirs, 'a', 'ca.crt')],
    ['tls.crt expired on', issuing(undefined, -0.5)],
    ['tls.crt is for router "b", and this one.s --host-id is "a"', from(ours, 'b', 'tls.crt', 'tls.key')],
    ['tls.crt names no router.*verbway cluster issue DIR a', issuing(shared, 1)],
    ['tls.crt has been withdrawn', revoking(ours)],
    ['ca.crl is not a revocation list of ca.crt .it is from another', revoking(theirs)],
    ['ca.crl is not a revocation list', (directory) => writeFileSync(join(directory, 'ca.crl'), '')],
  ])('says "%s"', async (message, damage) => {
    const directory = copyOf(hostFolder(ours, 'a'));
    await damage(directory);
    await expect(Certificates.load(directory, 'a', recordingLog().log)).rejects.toThrow(new RegExp(message));
  });

  it('takes files that an editor has given a BOM and CRLF', async () => {
    const directory = copyOf(hostFolder(ours, 'a'));
    for (const name of ['ca.crt', 'tls.crt', 'tls.key']) {
      writeFileSync(join(directory, name), `\ufeff${read(directory, name).replaceAll('\n', '\r\n')}`);
    }
    const [scope, store] = [testScope(), new SharedStore()];
    const a = await startNode(scope, store, 'a', directory);
    await startNode(scope, store, 'b', ours);
    await eventually(() => a.reach('b'));
  });

  it('serves a router only with its own certificate, from this authority', async () => {
    const [scope, store] = [testScope(), new SharedStore()];
    const [a, b] = [await startNode(scope, store, 'a', ours), await startNode(scope, store, 'b', ours)];
    const nameless = scope.directory();
    await issuing(shared, 1)(nameless);
    const wrong = [undefined, ...[hostFolder(theirs, 'b'), hostFolder(ours, 'c'), nameless].map(pairIn)];
    for (const pair of wrong) expect(await call(a, b, pair)).toBe('refused');
    expect(await call(a, b, pairIn(hostFolder(ours, 'b')))).toBe('served');
  });

  it("sends nothing to a router that stands at another's address", async () => {
    const [scope, store] = [testScope(), new SharedStore()];
    const [a, c] = [await startNode(scope, store, 'a', ours), await startNode(scope, store, 'c', ours)];
    store.setHost('b', { ...c.self, id: 'b' });
    await eventually(() => expect(a.reach('b')).rejects.toThrow('that of router "c", not of "b"'));
  });

  it('is read again when the files change, and a half-done renewal does no harm', async () => {
    const [scope, store, directory] = [testScope(), new SharedStore(), copyOf(hostFolder(theirs, 'a'))];
    const a = await startNode(scope, store, 'a', directory);
    const b = await startNode(scope, store, 'b', ours);
    await eventually(() => expect(b.reach('a')).rejects.toThrow(/certificate/));

    from(ours, 'a', 'tls.crt')(directory);
    await eventually(() => expect(a.lines.join()).toContain('keeping the certificates in use'));
    from(ours, 'a', 'ca.crt', 'tls.key')(directory);
    await eventually(() => b.reach('a'));
    expect(a.lines.join()).toContain('loaded renewed certificates');
  });

  it('drops a router whose certificate is withdrawn, and takes it back with a new one', async () => {
    const [scope, store, authority] = [testScope(), new SharedStore(), copyOf(ours)];
    const folder = copyOf(hostFolder(authority, 'b'));
    const [a, b] = [await startNode(scope, store, 'a', authority), await startNode(scope, store, 'b', folder)];
    store.setTenant('blue', {});
    const link = await a.cluster.links.open('blue', { host: 'b', tenant: 'blue' });
    await eventually(() => expect(a.engineCalls).toEqual([`connect ${link}`]));

    await revokeHosts(authority, ['b']);
    await eventually(() => expect(a.lost).toEqual(['b']));
    await eventually(() => expect(a.reach('b')).rejects.toThrow('has been withdrawn'));
    await expect(b.reach('a')).rejects.toThrow();
    expect(await call(a, b, pairIn(folder))).toBe('refused');
    expect(a.engineCalls).toEqual([`connect ${link}`, `close ${link}`]);

    await issueForHosts(authority, ['b'], 1);
    cpSync(hostFolder(authority, 'b'), folder, { recursive: true });
    await eventually(() => expect(a.engineCalls.at(-1)).toBe(`connect ${link}`), 20_000);
  });
});

describe('a certificate that is published in the store', () => {
  const published = { store: 'kubernetes', tlsDir: undefined } as const;

  it('is the only one that stands for its router, as a caller and as a listener', async () => {
    const [scope, store] = [testScope(), new SharedStore()];
    const [a, b, c] = await Promise.all(['a', 'b', 'c'].map((id) => startNode(scope, store, id, '', 'tls', published)));
    await eventually(() => a.reach('b'));
    for (const pair of [undefined, await makeCertificate(routerHolder('b'), 1)]) {
      expect(await call(a, b, pair)).toBe('refused');
    }
    store.setHost('d', { ...b.self, id: 'd', peerPort: c.self.peerPort });
    await eventually(() => expect(a.reach('d')).rejects.toThrow(/certificate/));
    expect(a.lost).toEqual([]);
  });

  it('counts for nothing while its host is in the file of --refused-hosts', async () => {
    const [scope, store] = [testScope(), new SharedStore()];
    const refusedHosts = join(scope.directory(), 'refused.yaml');
    const start = (id: string) => startNode(scope, store, id, '', 'tls', { ...published, refusedHosts });
    writeFileSync(refusedHosts, 'b\nc\n');
    await expect(start('a')).rejects.toThrow('must be a list of host ids');
    writeFileSync(refusedHosts, '[]');
    const [a, b] = [await start('a'), await startNode(scope, store, 'b', '', 'tls', published)];
    await eventually(() => b.reach('a'));
    writeFileSync(refusedHosts, '\ufeff# lost\r\n- b\r\n');
    await eventually(() => expect(a.lost).toEqual(['b']));
    await expect(a.reach('b')).rejects.toThrow('refused hosts');
    await expect(b.reach('a')).rejects.toThrow();
    writeFileSync(refusedHosts, '[]');
    await eventually(() => b.reach('a'), 20_000);
  });
});
