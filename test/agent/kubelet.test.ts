/** The parts of the Kubernetes support that need no cluster. The rest is in test/kubernetes. */
import { readlinkSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { pino } from 'pino';
import { describe, expect, it } from 'vitest';
import { bindingOf } from '../../agent/kubelet/identity.js';
import { Reconciler } from '../../agent/kubelet/reconciler.js';
import { Slots } from '../../agent/kubelet/slots.js';
import { addressName } from '../../router/store/kubernetes/resources.js';
import { Mirror } from '../../src/common/kubernetes/mirror.js';
import { RestClient } from '../../src/common/rest-client.js';
import { RawDevice } from '../clients/raw-device.js';
import { eventually, needs, Router } from '../support/index.js';
import { testScope } from '../support/vitest.js';

const pod = (uid: string, ips: string[], annotations = {}, labels = {}) => ({
  metadata: { name: uid, namespace: 'team', uid, resourceVersion: '1', annotations, labels },
  status: { podIPs: ips.map((ip) => ({ ip })) },
});

describe.runIf(needs('userns'))('the reconciler, with a real router', () => {
  it('follows a pod from Allocate to its end, through a late address, a bad annotation, new labels, a lost checkpoint and a new address', async () => {
    const scope = testScope();
    const directory = scope.directory();
    const router = new RestClient({ runDir: (await Router.start(scope, { args: ['--pending-timeout=2'] })).runDir });
    const living = new Map();
    const warnings: string[] = [];
    const slots = new Slots(join(directory, 'slots'));
    const reconciler = new Reconciler({
      pluginDirectory: directory,
      resourceName: 'a/b',
      deviceName: 'vway0',
      router,
      slots,
      obstacles: [],
      filesDir: directory,
      pods: {
        connect: async () => {},
        living: async () => new Map(living),
        warn: async (_, text) => warnings.push(text),
      },
      log: pino({ level: 'silent' }),
    });
    scope.defer(() => reconciler.stop());
    const record = (entries: object[] | null) =>
      writeFileSync(
        join(directory, 'kubelet_internal_checkpoint'),
        JSON.stringify({ Data: { PodDeviceEntries: entries } }),
      );
    const after = async (current?: object) => {
      if (current) living.set('p', current);
      else living.clear();
      await reconciler.catchUp();
      return router.listAttachments();
    };

    living.set('p', pod('p', []));
    const path = (await reconciler.allocate()).find(({ containerPath }) => containerPath === '/dev/verbway').hostPath;
    record([{ PodUID: 'p', ResourceName: 'a/b', AllocResp: Buffer.from(`\x12${path}\x18`).toString('base64') }]);
    const [pending] = await after(pod('p', []));
    expect(pending.endpoint).toBeUndefined();
    expect(readlinkSync(path)).toBe(pending.directory);

    // A program waits for longer than the router's own patience, but not for a pod that has been refused.
    const startedMs = performance.now();
    const opening = RawDevice.open(pending).catch((error) => [error.message, performance.now() - startedMs]);
    await eventually(async () => (await after(pod('p', []))) && performance.now() - startedMs > 1000);
    await after(pod('p', []));

    await after(pod('p', ['10.0.0.1'], { 'verbway.dev/device-name': '../x' }));
    expect(warnings).toEqual([expect.stringContaining('verbway.dev/device-name: must be a letter')]);
    expect(await opening).toEqual([
      expect.stringContaining('an address within 2 s'),
      expect.toSatisfy((ms) => ms > 2800),
    ]);
    const bound = await after(pod('p', ['10.0.0.1']));
    expect(bound).toMatchObject([{ id: pending.id, endpoint: { tenant: 'team', addresses: ['10.0.0.1'] } }]);
    record(null);
    expect(await after(pod('p', ['10.0.0.1']))).toEqual(bound);
    expect(await slots.list()).toEqual([basename(path)]);

    const [relabelled] = await after(pod('p', ['10.0.0.1'], {}, { app: 'db' }));
    expect(relabelled.endpoint).toMatchObject({ id: bound[0].endpoint?.id, pod: { labels: { app: 'db' } } });
    const tooMany = Object.fromEntries(Array.from({ length: 129 }, (_, index) => [`l${index}`, '']));
    expect((await after(pod('p', ['10.0.0.1'], {}, tooMany)))[0].endpoint).toBeUndefined();
    expect(warnings.at(-1)).toContain('labels: must be a mapping of at most 128');

    const [rebound] = await after(pod('p', ['10.0.0.1']));
    const [moved, ...others] = await after(pod('p', ['10.0.0.2']));
    expect(moved.id).toBe(rebound.id);
    expect([moved.endpoint?.addresses, others]).toEqual([['10.0.0.2'], []]);
    expect([path, `${path}.view`].map((link) => readlinkSync(link))).toEqual([
      moved.directory,
      join(directory, 'views/private'),
    ]);
    expect(await after(undefined)).toEqual([]);
    expect(await router.listEndpoints()).toEqual([]);
    expect(await slots.list()).toEqual([]);
  });
});

it('reads a tenant mapping as people write files, and refuses one that is no name', async () => {
  const tenantMapDir = testScope().directory();
  const tenant = async () => (await bindingOf(pod('p', []), { deviceName: 'vway0', tenantMapDir })).endpoint?.tenant;
  const owner = async () => (await bindingOf(pod('p', []), { deviceName: 'vway0', tenantMapDir })).tenantOwner;
  expect([await tenant(), await owner()]).toEqual(['team', 'team']);
  writeFileSync(join(tenantMapDir, 'guests'), 'team');
  expect(await owner()).toBeUndefined();
  writeFileSync(join(tenantMapDir, 'team'), '\ufeffother\r\n');
  expect(await tenant()).toBe('other');
  expect(await owner()).toBeUndefined();
  writeFileSync(join(tenantMapDir, 'team'), 'Not A Name');
  await expect(tenant()).rejects.toThrow(/must be a name/);
});

it('lists again when a watch has expired, and reports what went meanwhile', async () => {
  const item = (name: string, resourceVersion: string) => ({ metadata: { name, uid: name, resourceVersion } });
  const lists = [
    { metadata: { resourceVersion: '2' }, items: [item('a', '1'), item('b', '2')] },
    { metadata: { resourceVersion: '9' }, items: [item('b', '2'), item('c', '8')] },
  ];
  const watchedFrom: string[] = [];
  const api = {
    send: async () => lists.shift(),
    async *watch(_, query) {
      if (watchedFrom.push(query.resourceVersion) === 1) yield { type: 'ERROR', object: {} };
    },
  };
  const changes: string[] = [];
  const mirror = new Mirror(api, {
    path: '/things',
    onChange: (now, before) => changes.push(now ? `+${now.metadata.name}` : `-${before?.metadata.name}`),
    onFailure: (error) => changes.push(String(error)),
  });
  testScope().defer(() => mirror.close());
  await mirror.start();
  await eventually(() => watchedFrom.length > 1);
  expect(changes).toEqual(['+a', '+b', '-a', '+c']);
  expect(watchedFrom.slice(0, 2)).toEqual(['2', '9']);
});

it('gives every address a distinct, valid object name', () => {
  const names = ['10.0.0.1', 'fd00::', '::2', 'fd00::1', 'fd00:1::'].map((ip) => addressName({ tenant: 'a', ip }));
  expect(new Set(names).size).toBe(names.length);
  for (const part of names.flatMap((name) => name.split('.'))) expect(part).toMatch(/^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/);
});
