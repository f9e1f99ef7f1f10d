import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { beforeAll, describe, expect, it } from 'vitest';
import { fits } from '../../src/common/schema-node.js';
import { TenantSpec } from '../../src/common/schemas.js';
import { attach, RawDevice } from '../clients/raw-device.js';
import { needs, ROOT, Router, tool } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { API_SERVER, Cluster, inTime, namespace, tenant } from './cluster.js';
import { networkPolicy } from './probe.js';
import { attachPod, podIdentity } from './routers.js';

const CHART = join(ROOT, 'deploy/chart');

const joined = (...parts: string[][]) =>
  fc.tuple(...parts.map((each) => fc.constantFrom(...each))).map((all) => all.join(''));
const amount = (units: string[]) =>
  joined(
    [
      '0',
      '1',
      '7',
      '8',
      '10',
      '007',
      '1.0',
      '1.5',
      '.5',
      '12.5',
      '100',
      '101',
      '999',
      '8000',
      '1e3',
      '1.5E+14',
      '1e99',
    ],
    ['', '', ' '],
    ['', 'k', 'K', 'Ki', 'M', 'G', 'gi', 'T', 'Ti', 'P', 'Pi'],
    units,
  );
const rate = amount(['bps', 'b/s', 'Bps', 'B/s', 'B/sec', 'bit', 'Bit/s', 'BITS', 'bytes/s', 'Byteps', 'BPS', 'B', '']);
const size = amount(['', '', 'B', ' B', 'b', 'bB', 'bytes', 'Byte', 'bit']);
const cidr = joined(
  ['10.0.0.0', '10.0.0.1', '010.0.0.0', '0.0.0.0', 'fd00::', 'FD00::1', '::'],
  ['/0', '/8', '/08', '/32', '/33', '/128', ''],
);

const SPECS = [
  ...fc.sample(rate, { numRuns: 300, seed: 1 }).map((rateLimit) => ({ qos: { rateLimit } })),
  ...fc.sample(size, { numRuns: 200, seed: 1 }).map((sharedBytes) => ({ quota: { sharedBytes } })),
  ...fc.sample(cidr, { numRuns: 80, seed: 1 }).map((network) => ({ cidrs: [network] })),
  ...['7999bps', '8kbps', '999B/s', '1kB/s', '100Tbps', '12.5TB/s', '12.6TB/s', 'none', ''].map((rateLimit) => ({
    qos: { rateLimit },
  })),
  ...[-1, 0, 4096, 2 ** 53 - 1, 2 ** 54, '7PiB', '8PiB'].map((registeredBytes) => ({ quota: { registeredBytes } })),
  ...[0, 1, 1000, 1001].map((weight) => ({ qos: { weight } })),
  ...['bulk', 'Latency'].map((priority) => ({ qos: { priority } })),
  ...['a', 'A', ''].map((peer) => ({ peers: [peer] })),
];

describe.runIf(needs('root', tool('kubernetes', 'bin/kube-apiserver')))('Tenant resources', () => {
  const scope = suiteScope();
  let cluster: Cluster;
  let router: Router;

  const reaches = async (from: string, to: string) => {
    const findings = await router.api('GET', `/v1/reachability?from=${from}&to=${to}`);
    return findings.every(({ outcome }) => outcome !== 'fault');
  };

  async function installCurrentCrd() {
    await cluster.kubectl('apply', '-f', join(CHART, 'crds'));
    const probe = tenant('probe', { qos: { rateLimit: '1bps' } });
    await inTime(async () => (await cluster.admitted([probe])).length === 0);
  }

  beforeAll(async () => {
    cluster = await Cluster.startWithoutNodes(scope);
    const crds = [
      join(ROOT, 'test/kubernetes/tenant-crd-0.1.0.yaml'),
      ...['routers', 'overlayaddresses'].map((name) => join(CHART, `crds/${name}.yaml`)),
    ];
    await cluster.kubectl('apply', ...crds.map((file) => `--filename=${file}`));
    await cluster.kubectl('wait', '--for=condition=Established', 'crd', '--all');
    const args = ['--store=kubernetes', `--advertise=${API_SERVER.host}`];
    router = await Router.start(scope, { namespace: cluster.control, args, env: { KUBECONFIG: cluster.kubeconfig } });
  });

  it("fail closed if the first release's CRD let a bad value in, through an upgrade and a restart", async () => {
    await cluster.apply(tenant('a', { qos: { rateLimit: '1Gbps' }, peers: ['b'] }), tenant('b', { peers: ['a'] }));
    const [a, b] = [await attach(router, 'a', '10.0.0.1'), await attach(router, 'b', '10.0.0.2')];
    expect(await reaches(a.endpoint.id, b.endpoint.id)).toBe(true);

    const stored = { qos: { rateLimit: '1bps', weight: 3 }, cidrs: ['10.0.0.0/24', '10.1.0.1/24'] };
    const expectClosed = async () => {
      const enforced = { name: 'a', qos: { rateLimit: '8kbps', weight: 3 }, cidrs: ['10.0.0.0/24'] };
      await inTime(async () => expect(await router.api('GET', '/v1/tenants/a')).toEqual(enforced));
      expect(await reaches(a.endpoint.id, b.endpoint.id)).toBe(false);
      expect((await router.cli(['doctor']).finished()).output).toMatch(/FAULT +tenant a: .*: (qos.rateLimit|cidrs.1)/);
    };
    await cluster.apply(tenant('a', stored));
    await expectClosed();
    await installCurrentCrd();
    await router.program.stop();
    await router.launch();
    await expectClosed();

    // An edit that leaves the bad values must not store their stand-ins.
    expect((await router.request('PATCH', '/v1/tenants/a', { peers: ['b'] })).status).toBe(400);
    expect((await cluster.get('tenant', 'a')).spec).toEqual(stored);
    await router.cli('tenant set a --rate-limit 2Gbps --cidrs 10.0.0.0/24 --add-peer b'.split(' ')).succeeded();
    expect((await cluster.get('tenant', 'a')).spec.qos).toEqual({ rateLimit: '2Gbps', weight: 3 });
    expect(await reaches(a.endpoint.id, b.endpoint.id)).toBe(true);
  });

  it('are admitted exactly when the router accepts them', async () => {
    await installCurrentCrd();
    const admitted = await cluster.admitted(SPECS.map((spec, index) => tenant(`t${index}`, spec)));
    const valid = SPECS.filter((spec) => fits(TenantSpec, spec));
    expect(admitted.map(({ spec }) => spec)).toEqual(valid);
    expect(Math.min(valid.length, SPECS.length - valid.length)).toBeGreaterThan(150);
  });

  it('that the first release wrote are admitted whole', async () => {
    await installCurrentCrd();
    const { items } = JSON.parse(readFileSync(join(ROOT, 'test/store/released/kubernetes.json'), 'utf8'));
    const released = items.filter(({ kind }) => kind === 'Tenant');
    const admitted = await cluster.admitted(released.map(({ spec }, index) => tenant(`t${index}`, spec)));
    expect(admitted).not.toEqual([]);
    expect(admitted.map(({ spec }) => spec)).toEqual(released.map(({ spec }) => spec));
  });

  it('take their endpoints with them when kubectl deletes them', async () => {
    await cluster.apply(tenant('brief', {}));
    await router.api('PUT', '/v1/endpoints/kept', { tenant: 'brief' });
    await cluster.kubectl('delete', 'tenant', 'brief');
    await inTime(async () => (await router.request('GET', '/v1/endpoints/kept')).status === 404);
    expect(await router.api('GET', '/v1/missing-tenants')).toEqual([]);
  });

  it('have a status, which changes no ETag', async () => {
    await installCurrentCrd();
    await cluster.apply(tenant('left', { peers: ['right'] }));
    const { etag } = (await router.request('GET', '/v1/tenants/left')).headers;
    const shows = (row: RegExp) =>
      inTime(async () => expect(await cluster.kubectl('get', 'tenant', 'left')).toMatch(row));
    await shows(/READY +ENDPOINTS .* PEERED .*\nleft +True +0 .*\["right"\] +False/);
    await cluster.apply(tenant('right', { peers: ['left'] }));
    await router.api('POST', '/v1/endpoints', { tenant: 'left', addresses: ['10.0.0.1', 'fd00::1'] });
    await shows(/left +True +1 .*\["right"\] +True/);
    expect((await router.request('PUT', '/v1/tenants/left', {}, { 'if-match': etag })).status).toBe(200);
    await inTime(async () =>
      expect((await cluster.get('tenant', 'left')).status).toMatchObject({ observedGeneration: 2, nodes: 1 }),
    );
  });

  it('pass nothing on to a new namespace of the same name, even before the garbage collector has come', async () => {
    await cluster.apply(namespace('again'));
    await attachPod(router, '10.0.0.1', podIdentity('again', 'old'));
    await router.api('PATCH', '/v1/tenants/again', { peers: ['secret'] });
    const leaving = await cluster.call('DELETE', '/api/v1/namespaces/again');
    await cluster.call('PUT', '/api/v1/namespaces/again/finalize', { ...leaving, spec: {} });
    await cluster.apply(namespace('again'));
    const { endpoint } = await attachPod(router, '10.0.0.2', podIdentity('again', 'new'));
    expect(await router.api('GET', '/v1/tenants/again')).toEqual({ name: 'again' });
    expect(await router.api('GET', '/v1/endpoints?tenant=again')).toEqual([endpoint]);
  });

  it("cannot make the router list, and other namespaces' policies are not sent to it", async () => {
    const counts = async () => {
      const lines = (await cluster.call('GET', '/metrics')).split('\n');
      const sum = (pattern: RegExp) =>
        lines.filter((line) => pattern.test(line)).reduce((all, line) => all + Number(line.split(' ').at(-1)), 0);
      return {
        lists: sum(
          /^apiserver_request_total.*resource="(tenants|routers|overlayaddresses|networkpolicies)".*verb="LIST"/,
        ),
        policyEvents: sum(/^apiserver_watch_events_total.*networkpolic/i),
      };
    };
    await cluster.apply(namespace('noisy'), namespace('other'));
    const device = await RawDevice.open(await attachPod(router, '10.0.0.1', podIdentity('noisy', 'pod')));
    scope.defer(() => device.close());
    await attachPod(router, '10.0.0.2', podIdentity('noisy', 'neighbour'));
    const connect = async (ip: string) => device.connect(await device.createQp(), ip, 2);
    await connect('10.0.0.2');
    const before = await counts();
    expect(before.lists).toBeGreaterThan(0);

    await expect(connect('10.9.9.9')).rejects.toThrow(/no endpoint has/);
    const absent = await router.request('POST', '/v1/attachments', { endpoint: { tenant: 'absent' } });
    expect(absent.status).toBe(404);
    const closed = { policyTypes: ['Ingress'] };
    await cluster.apply(
      networkPolicy('other/a', closed),
      networkPolicy('other/b', closed),
      networkPolicy('noisy/c', closed),
    );
    await inTime(() => expect(connect('10.0.0.2')).rejects.toThrow(/NetworkPolicy does not admit/));
    expect(await counts()).toEqual({ lists: before.lists, policyEvents: before.policyEvents + 1 });
  });

  it('are applied from what kubectl prints', async () => {
    await cluster.apply(tenant('printed', { qos: { rateLimit: '1Gbps' }, quota: { sharedBytes: 4096 } }));
    const apply = router.cli(['tenant', 'apply', '-f', '-']);
    apply.child.stdin?.end(
      await cluster.kubectl('get', 'tenants', '--field-selector=metadata.name=printed', '-o', 'yaml'),
    );
    expect(await apply.succeeded()).toBe('tenant printed unchanged\n');
  });

  it('come with a chart that refuses to pass the router a flag twice', async () => {
    const render = (flag: string) =>
      cluster.helm('template', CHART, '--kube-version=1.34.0', `--set-json=router.extraArgs=["${flag}"]`);
    expect(await render('--engine-threads=2')).toContain('--engine-threads=2');
    await expect(render('--log-level=debug')).rejects.toThrow(/the chart sets --log-level itself/);
  });
});
