import { lstatSync, readFileSync, rmSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { exportState } from '../../router/registry/state-export.js';
import { StateImport } from '../../router/registry/state-import.js';
import { readStateFile, writeStateFile } from '../../src/cli/state-file.js';
import { LIMITS } from '../../src/common/limits.js';
import type { SavedState } from '../../src/common/state-schemas.js';
import { needs, Router } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';
import { etcdStore, startEtcd, startRegistry } from './support.js';

type Host = Awaited<ReturnType<typeof startRegistry>>;

const LABELS = { number: '007', blank: '', word: 'none', odd: '"ä" # \\ \n// \u0085\u2028\u007f\u00a0' };
const STATE: SavedState = {
  format: 1,
  host: 'here',
  tenants: [
    { name: '007', peers: ['web'], quota: {}, direct: false },
    { name: 'web', qos: { rateLimit: '10Gbps', weight: 3 }, quota: { sharedBytes: 4096 }, cidrs: ['10.0.0.0/16'] },
  ],
  endpoints: [
    { id: 'ep-00000000000a', name: 'db', tenant: 'web', addresses: ['10.0.0.5'], memory: 'mapped', labels: LABELS },
    { id: 'ep-00000000000b', tenant: '007', qos: { messageRate: 9 } },
    { id: 'ep-00000000000c', tenant: '007', qos: { messageRate: 9 } },
  ],
};

const exported = (host: Host) => exportState(host.registry, host);

async function imported(host: Host, state: Partial<SavedState> = STATE, replace = false) {
  const checked = new StateImport(host.registry, host, replace);
  await checked.check({ ...STATE, tenants: [], endpoints: [], ...state });
  await checked.apply();
  return checked.outcomes.map(({ outcome }) => outcome);
}

describe('an import', () => {
  it('gives the same host all that was exported, ids too, and changes nothing the second time', async () => {
    const host = await startRegistry();
    expect(await imported(host)).toEqual(Array(5).fill('created'));
    await host.attach('web', ['10.0.0.77']);
    expect(await imported(host)).toEqual(Array(5).fill('unchanged'));
    const respelt = { ...STATE.tenants[1], quota: { sharedBytes: '4KiB' } };
    expect(await imported(host, { tenants: [respelt] })).toEqual(['unchanged']);
    expect(await exported(host)).toEqual(STATE);
  });

  it.runIf(needs('etcd'))('moves a host from files to etcd, and gives another host ids of its own', async () => {
    const etcd = await startEtcd(testScope());
    const onFiles = await startRegistry();
    await imported(onFiles);
    await onFiles.stop();
    const moved = await startRegistry(onFiles.directory, etcdStore(etcd));
    // Even an export that is made too late is whole.
    expect(await imported(moved, await exported(moved))).toEqual(['created', 'created', ...Array(3).fill('unchanged')]);
    expect(moved.registry.endpoints()).toEqual(onFiles.registry.endpoints());

    const other = await startRegistry(undefined, etcdStore(etcd), 'there');
    await expect(imported(other)).rejects.toThrow(/endpoint db: 10.0.0.5 is already used .* on here/);
    await moved.stop();
    await other.store.refresh();
    await imported(other);
    expect(await imported(other)).toEqual(Array(5).fill('unchanged'));
    const ownId = expect.not.stringMatching(/^ep-00000000000/);
    expect((await exported(other)).endpoints).toEqual(STATE.endpoints.map((endpoint) => ({ ...endpoint, id: ownId })));
  });

  const fresh = { name: 'fresh', tenant: 'web', addresses: ['10.0.0.6'] };
  const many = Array.from({ length: LIMITS.tenants - 2 }, (_, index) => ({ name: `t${index}` }));
  it.each<[RegExp, object[], object[], boolean?]>([
    [/tenant x: qos.rateLimit: "10G" is ambiguous/, [{ name: 'x', qos: { rateLimit: '10G' } }], []],
    [/tenant new: name: an earlier tenant/, [{ name: 'new' }], []],
    [/tenant web: it exists with other settings.*--replace/, [{ name: 'web' }], []],
    [/tenant web: cidrs: .* has 10.0.0.5, outside/, [{ name: 'web', cidrs: ['10.0.1.0/24'] }], [], true],
    [/already 4096 tenants/, many, []],
    [/endpoint db: it exists with other settings/, [], [{ name: 'db', tenant: 'web' }]],
    [/endpoint db: it is attached/, [], [{ name: 'db', tenant: 'web' }], true],
    [/endpoint x: there is no tenant "nobody"/, [], [{ name: 'x', tenant: 'nobody' }]],
    [/endpoint x: .*10.1.0.1 is outside the cidrs/, [], [{ name: 'x', tenant: 'web', addresses: ['10.1.0.1'] }]],
    [/endpoint x: 10.0.0.5 is already used/, [], [{ name: 'x', tenant: 'web', addresses: ['10.0.0.5'] }]],
    [/endpoint x: .*also has web.10.0.0.6/, [], [{ ...fresh, name: 'x' }]],
    [/endpoint fresh: name: an earlier endpoint/, [], [{ name: 'fresh', tenant: 'new' }]],
    [
      /endpoint x: .*needs a router started with --backend verbs/,
      [{ name: 'n', dataPath: 'nic' }],
      [{ name: 'x', tenant: 'n' }],
    ],
    [/endpoints.1: needs a name or an id/, [], [{ tenant: 'web' }]],
  ])('changes nothing when the last entry fails with %s', async (message, tenants, endpoints, replace) => {
    const host = await startRegistry();
    await imported(host);
    await host.registry.createAttachment({ endpointId: 'db' });
    const state = { tenants: [{ name: 'new' }, ...tenants], endpoints: [fresh, ...endpoints] } as SavedState;
    await expect(imported(host, state, replace)).rejects.toThrow(message);
    expect(await exported(host)).toEqual(STATE);
  });

  it('with --replace overwrites what differs, and keeps what the file does not name', async () => {
    const host = await startRegistry();
    await imported(host);
    const [tenant, endpoint] = [{ name: 'web' }, { ...STATE.endpoints[0], labels: {}, qos: { messageRate: 1 } }];
    expect(await imported(host, { tenants: [tenant], endpoints: [endpoint] }, true)).toEqual(['changed', 'changed']);
    expect(await exported(host)).toEqual({
      ...STATE,
      tenants: [STATE.tenants[0], tenant],
      endpoints: [endpoint, ...STATE.endpoints.slice(1)],
    });
  });
});

it('an export gives an invalid tenant as it is stored, not what stands in for it', async () => {
  const host = await startRegistry();
  await host.store.putTenant('a', { qos: { rateLimit: '10G' } });
  expect((await exported(host)).tenants).toEqual([{ name: 'a', qos: { rateLimit: '10G' } }]);
});

describe('the file', () => {
  const text = JSON.stringify(STATE, null, 2);
  function read(contents: string) {
    const path = join(testScope().directory(), 'state.json');
    writeFileSync(path, contents);
    return readStateFile(path);
  }

  it('reads as it was written, also when Windows has saved it', async () => {
    expect(await read(text)).toEqual(STATE);
    expect(await read(`\ufeff${text.replaceAll('\n', '\r\n')}`)).toEqual(STATE);
  });

  it.each([
    [/state.json: /, text.slice(0, text.indexOf('"endpoints"'))],
    [/no "format".*tenant apply/, JSON.stringify(STATE.tenants)],
    [/format: .*needs a newer verbway/, JSON.stringify({ ...STATE, format: 2, more: [] })],
    [/endpoints.0.id: must be an id/, text.replace('ep-00000000000a', '../tenants/web')],
    [/tenants.1.qos.rateLimit/, text.replace('"10Gbps"', 'null')],
    [/it is empty/, ''],
    [/several documents/, `${text}\n---\n${text}`],
  ])('is refused with %s', (message, contents) => expect(read(contents)).rejects.toThrow(message));

  it('is written for its owner alone, through a link', async () => {
    const directory = testScope().directory();
    const [target, link] = [join(directory, 'target'), join(directory, 'link')];
    writeFileSync(target, 'an earlier backup');
    symlinkSync(target, link);
    await writeStateFile(link, STATE);
    expect([lstatSync(link).isSymbolicLink(), statSync(target).mode & 0o777]).toEqual([true, 0o600]);
    expect(JSON.parse(readFileSync(target, 'utf8'))).toEqual(STATE);
  });
});

describe('verbway state', () => {
  const scope = suiteScope();
  let router: Router;
  beforeAll(async () => {
    router = await Router.start(scope, { args: ['--host-id', 'here'] });
  });

  it('restores a lost state directory from a file that is larger than other requests may be', async () => {
    const labels = Object.fromEntries([1, 2, 3].map((number) => [`note${number}`, 'x'.repeat(250)]));
    const more = Array.from({ length: 110 }, (_, index) => ({ id: `ep-${1e11 + index}`, tenant: 'web', labels }));
    const state = { ...STATE, endpoints: [...STATE.endpoints, ...more] };
    expect(JSON.stringify(state).length).toBeGreaterThan(LIMITS.requestBytes);
    await router.api('POST', '/v1/state', state);
    const file = join(scope.directory(), 'backup.json');
    expect(await router.cli(['state', 'export', file]).succeeded()).toMatch(/tenants 2, endpoints 113/);
    await router.program.stop();
    rmSync(router.stateDir, { recursive: true });
    await router.launch();

    const flawed = router.cli(['state', 'import', '-']);
    flawed.child.stdin?.end(JSON.stringify({ ...state, endpoints: [...state.endpoints, { name: 'x', tenant: 'y' }] }));
    expect(await flawed.finished()).toMatchObject({ status: 1, stderr: expect.stringContaining('no tenant "y"') });
    expect(await router.cli(['state', 'import', '--dry-run', file]).succeeded()).toMatch(/db created \(dry run\)/);
    expect(await router.api('GET', '/v1/tenants')).toEqual([]);
    await router.cli(['state', 'import', file]).succeeded();
    expect(JSON.parse(await router.cli(['state', 'export', '-']).succeeded())).toEqual(state);
  });
});
