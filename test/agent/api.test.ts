/** The Kubernetes client against a server that is busy, which a real one cannot be made to be. */
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { join } from 'node:path';
import { expect, it, vi } from 'vitest';
import { KubernetesApi } from '../../src/common/kubernetes/api.js';
import { run } from '../support/index.js';
import { testScope } from '../support/vitest.js';

it('lists page by page, and waits as long as a 429 asks', async () => {
  const scope = testScope();
  const directory = scope.directory();
  const [key, cert, kubeconfig] = ['key', 'cert', 'kubeconfig'].map((name) => join(directory, name));
  const subject = ['-subj', '/CN=api', '-addext', 'subjectAltName=IP:127.0.0.1'];
  await run(['openssl', 'req', '-x509', '-newkey', 'ed25519', '-nodes', ...subject, '-keyout', key, '-out', cert]);
  const page = (name: string, next?: string) => ({ metadata: { continue: next }, items: [{ metadata: { name } }] });
  const answers = [page('a', 'after-a'), undefined, page('b')];
  const calls: { url?: string; atMs: number }[] = [];
  const server = createServer({ key: readFileSync(key), cert: readFileSync(cert) }, ({ url }, reply) => {
    const answer = answers[calls.push({ url, atMs: performance.now() }) - 1];
    reply.writeHead(answer ? 200 : 429, { 'retry-after': '1' }).end(JSON.stringify(answer));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  scope.defer(() => server.close());
  const cluster = { server: `https://127.0.0.1:${server.address().port}`, 'certificate-authority': cert };
  const contexts = [{ name: 'c', context: { cluster: 'c', user: 'u' } }];
  const users = [{ name: 'u', user: { token: 't' } }];
  writeFileSync(
    kubeconfig,
    JSON.stringify({ apiVersion: 'v1', clusters: [{ name: 'c', cluster }], contexts, users, 'current-context': 'c' }),
  );
  vi.stubEnv('KUBECONFIG', kubeconfig);
  scope.defer(() => vi.unstubAllEnvs());
  const api = await KubernetesApi.connect();
  scope.defer(() => api.close());

  expect(await api.listMetadata('/things')).toEqual([{ name: 'a' }, { name: 'b' }]);
  const again = '/things?resourceVersion=&continue=after-a&limit=500';
  expect(calls.map(({ url }) => url)).toEqual(['/things?limit=500', again, again]);
  expect(calls[2].atMs - calls[1].atMs).toBeGreaterThan(990);
});
