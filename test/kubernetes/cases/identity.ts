import { expect, it } from 'vitest';
import { inTime, tenant } from '../cluster.js';
import { type Cases, ping } from '../installation.js';
import type { Node } from '../node.js';
import { rest } from '../pods.js';

const API = '/apis/verbway.dev/v1';
const IN_RELEASE = `${API}/namespaces/verbway`;
const LEASES = '/apis/coordination.k8s.io/v1/namespaces/verbway/leases';

export default ((shared) => {
  /** What the API server says to a trial write by a node's router: `allowed`, or why not. */
  async function writer(node?: Node) {
    const pod = node && (await shared.daemonOn(node)).metadata.name;
    const bound = pod ? ['--bound-object-kind=Pod', `--bound-object-name=${pod}`] : [];
    const token = (await shared.cluster.kubectl('create', 'token', 'verbway', '-n', 'verbway', ...bound)).trim();
    return async (verb: 'create' | 'replace' | 'delete', path: string, body: object = { dryRun: ['All'] }) => {
      const args = [`--token=${token}`, verb, '--raw', `${path}?dryRun=All`, '-f', '-'];
      const validate = verb === 'delete' ? [] : ['--validate=false'];
      const { status, stderr } = await shared.cluster
        .start('kubectl', [...args, ...validate], JSON.stringify(body))
        .finished();
      return status === 0 ? 'allowed' : stderr;
    };
  }
  const read = async (path: string) => JSON.parse(await shared.cluster.kubectl('get', '--raw', path));
  const address = (host: string, metadata: object = {}) => ({
    apiVersion: 'verbway.dev/v1',
    kind: 'OverlayAddress',
    metadata: { name: 'team.10.9.9.9', ...metadata },
    spec: { tenant: 'team', ip: '10.9.9.9', endpointId: 'ep-0', host },
  });

  it('gives each router a key of its own, which is in no Secret', async () => {
    const { items } = await read(`${IN_RELEASE}/routers`);
    expect(new Set(items.map(({ spec }) => spec.certificate)).size).toBe(2);
    expect(await shared.cluster.kubectl('get', 'secrets', '-n', 'verbway', '-o', 'name')).toMatch(
      /^(secret\/sh\.helm\..*\n)*$/,
    );
  });

  it('lets a router change only what its own node owns', async () => {
    const { first, second, client } = shared;
    const write = await writer(first);
    const theirs = [`${IN_RELEASE}/routers/${second.name}`, `${IN_RELEASE}/overlayaddresses/team.${client.ip}`];
    const [router, claim] = await Promise.all(theirs.map(read));
    const lease = { apiVersion: 'coordination.k8s.io/v1', kind: 'Lease', metadata: { name: 'node-9' } };
    const notOwn = await Promise.all([
      write('replace', theirs[0], { ...router, spec: { ...router.spec, certificate: 'mine' } }),
      write('replace', theirs[1], { ...claim, spec: { ...claim.spec, host: first.name } }),
      write('delete', theirs[1]),
      write('create', `${IN_RELEASE}/overlayaddresses`, address(second.name)),
      write('create', LEASES, lease),
    ]);
    for (const answer of notOwn) expect(answer).toContain('only what its own node owns');
    expect(await write('delete', theirs[0])).toContain("only while that one's pod is not ready");
    expect(await write('delete', `${IN_RELEASE}/routers/${first.name}`)).toBe('allowed');
    const claims = `${IN_RELEASE}/overlayaddresses`;
    expect(await write('create', claims, address(first.name))).toBe('allowed');
    expect(await write('create', claims, address(first.name, { finalizers: ['a.b/c'] }))).toContain(
      'from being deleted',
    );
    expect(await (await writer())('create', claims, address(''))).toContain('must be bound to a pod');
  });

  it('lets no router change a tenant, or make one with settings of its choice', async () => {
    const write = await writer(shared.first);
    expect(await write('create', `${API}/tenants`, tenant('fresh', { peers: ['team'] }))).toContain('tenantDefaults');
    expect(await write('delete', `${API}/tenants/team`)).toContain('whose namespace has gone');
    expect(await rest(shared.first, '/v1/tenants/team/qos', 'PUT', { weight: 9 })).toMatchObject({
      code: 'forbidden',
      detail: expect.stringContaining('kubectl'),
    });
    expect(await rest(shared.first, '/readyz')).toEqual({ status: 'ok' });
  });

  it('removes the record of a router whose node has gone', async () => {
    const spec = { id: 'node-9', version: '0.2.0', backend: 'soft', startedAt: new Date().toISOString() };
    const metadata = { name: 'node-9', namespace: 'verbway' };
    await shared.cluster.apply({ apiVersion: 'verbway.dev/v1', kind: 'Router', metadata, spec });
    try {
      expect(await (await writer(shared.second))('delete', `${IN_RELEASE}/routers/node-9`)).toBe('allowed');
    } finally {
      await shared.cluster.kubectl('delete', 'router', 'node-9', '-n', 'verbway', '--ignore-not-found');
    }
  });

  it('drops a node that is refused, and takes it back', async () => {
    const { cluster, first, second, server, client } = shared;
    const write = await writer(second);
    const daemon = (await shared.daemonOn(first)).metadata.name;
    const peerOfFirst = async () => (await rest(first, '/v1/hosts')).find(({ id }) => id === second.name);
    /** A change to the pod makes kubelet refresh its volumes now, and not within a minute. */
    const touch = () =>
      cluster.kubectl('annotate', '--overwrite', '-n', 'verbway', 'pod', daemon, `touched=${Date.now()}`);
    try {
      await shared.install(`--set-json=refusedNodes=["${second.name}"]`);
      await inTime(async () =>
        expect(await write('create', `${IN_RELEASE}/overlayaddresses`, address(second.name))).toContain('refusedNodes'),
      );
      await inTime(async () => expect((await touch().then(peerOfFirst)).error).toContain('refused hosts'));
    } finally {
      await shared.install();
      await inTime(async () => expect((await touch().then(peerOfFirst)).status.store.reachable).toBe(true));
      await shared.ready();
    }
    await ping(server, client);
  });
}) satisfies Cases;
