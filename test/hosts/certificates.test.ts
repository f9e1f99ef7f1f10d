import { X509Certificate } from 'node:crypto';
import { copyFileSync, cpSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Client, credentials } from '@grpc/grpc-js';
import { beforeAll, describe, expect, it } from 'vitest';
import { Certificates } from '../../router/cluster/certificates.js';
import { DELIVER } from '../../router/cluster/protocol.js';
import { initCluster, renewCluster } from '../../src/cli/cluster-certificates.js';
import { eventually, VERBWAY } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';
import { SharedStore, startNode } from './nodes.js';
import { recordingLog } from './support.js';

const suite = suiteScope();
const [ours, theirs] = [suite.directory(), suite.directory()];
beforeAll(() => Promise.all([initCluster(ours, 30), initCluster(theirs, 30)]));

function copyOf(directory: string) {
  const copy = testScope().directory();
  cpSync(directory, copy, { recursive: true });
  return copy;
}

const read = (directory: string, name: string) => readFileSync(join(directory, name));

describe('verbway cluster', () => {
  it('writes private keys, overwrites nothing, and renews under the same authority', async () => {
    const scope = testScope();
    const directory = join(scope.directory(), 'new', 'tls');
    const cluster = (...args: string[]) => scope.start([...VERBWAY, 'cluster', ...args]).finished();
    expect((await cluster('init', directory, '--days', '2')).status).toBe(0);
    for (const key of ['ca.key', 'tls.key']) expect(statSync(join(directory, key)).mode & 0o777).toBe(0o600);
    const authority = read(directory, 'ca.crt');
    expect(await cluster('init', directory)).toMatchObject({ status: 1, stderr: expect.stringContaining('exists') });
    expect((await cluster('renew', directory)).status).toBe(0);
    const renewed = new X509Certificate(read(directory, 'tls.crt'));
    expect(renewed.verify(new X509Certificate(authority).publicKey)).toBe(true);
    expect(Math.round((Date.parse(renewed.validTo) - Date.now()) / 86_400_000)).toBe(365);
    rmSync(join(directory, 'ca.key'));
    await expect(renewCluster(directory, 1)).rejects.toThrow('it needs ca.crt and ca.key');
  });
});

describe('--tls-dir', () => {
  const foreign = (name: string) => (directory: string) => copyFileSync(join(theirs, name), join(directory, name));

  it.each<[string, (directory: string) => unknown]>([
    ['cannot read .*tls.key: ENOENT', (directory) => rmSync(join(directory, 'tls.key'))],
    ['tls.crt does not hold a certificate', (directory) => writeFileSync(join(directory, 'tls.crt'), 'hello')],
    ['tls.key is not the key of', foreign('tls.key')],
    ['tls.crt is not signed by', foreign('ca.crt')],
    ['tls.crt expired on', (directory) => renewCluster(directory, -0.5)],
  ])('says "%s"', async (message, damage) => {
    const directory = copyOf(ours);
    await damage(directory);
    await expect(Certificates.load(directory, recordingLog().log)).rejects.toThrow(new RegExp(message));
  });

  it('takes files that an editor has given a BOM and CRLF', async () => {
    const directory = copyOf(ours);
    for (const name of ['ca.crt', 'tls.crt', 'tls.key']) {
      writeFileSync(join(directory, name), `\ufeff${read(directory, name).toString().replaceAll('\n', '\r\n')}`);
    }
    const [scope, store] = [testScope(), new SharedStore()];
    const a = await startNode(scope, store, 'a', directory);
    await startNode(scope, store, 'b', ours);
    await eventually(() => a.reach('b'));
  });

  it("refuses a caller without a certificate, or with another authority's", async () => {
    const [scope, store] = [testScope(), new SharedStore()];
    const [a, b] = [await startNode(scope, store, 'a', ours), await startNode(scope, store, 'b', ours)];
    const call = (identity?: string) => {
      const [key, cert] = identity ? [read(identity, 'tls.key'), read(identity, 'tls.crt')] : [];
      const options = { 'grpc.ssl_target_name_override': 'verbway-router', 'grpc.enable_http_proxy': 0 };
      const tls = credentials.createSsl(read(ours, 'ca.crt'), key, cert);
      const client = new Client(`127.0.0.1:${a.self.peerPort}`, tls, options);
      scope.defer(() => client.close());
      const stream = client.makeBidiStreamRequest(DELIVER.path, DELIVER.requestSerialize, DELIVER.responseDeserialize);
      const opening = { host: 'b', startedAt: b.self.startedAt, receiverStartedAt: a.self.startedAt, session: 's' };
      stream.write({ opening, sequence: 0, envelopes: [] });
      return new Promise((resolve) => stream.on('data', () => resolve('served')).on('error', () => resolve('refused')));
    };
    expect([await call(), await call(theirs), await call(ours)]).toEqual(['refused', 'refused', 'served']);
  });

  it('is read again when the files change, and a half-done renewal does no harm', async () => {
    const [scope, store, directory] = [testScope(), new SharedStore(), copyOf(theirs)];
    const a = await startNode(scope, store, 'a', directory);
    const b = await startNode(scope, store, 'b', ours);
    await eventually(() => expect(b.reach('a')).rejects.toThrow(/certificate/));

    copyFileSync(join(ours, 'tls.crt'), join(directory, 'tls.crt'));
    await eventually(() => expect(a.lines.join()).toContain('keeping the certificates in use'));
    for (const name of ['ca.crt', 'ca.key']) copyFileSync(join(ours, name), join(directory, name));
    const expiry = await renewCluster(directory, 90);
    await eventually(() => b.reach('a'));
    expect(a.lines.join()).toContain(expiry.toISOString());
  });
});
