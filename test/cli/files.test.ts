import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { readTenantFiles } from '../../src/cli/tenant-file.js';
import { flagOf, loadConfig, SETTING_NAMES } from '../../src/common/config.js';
import { TenantSpec } from '../../src/common/schemas.js';
import { ROOT } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';

const directory = suiteScope().directory();
let files = 0;

function saved(content: string | Buffer) {
  const path = join(directory, `${++files}.yaml`);
  writeFileSync(path, content);
  return path;
}

describe('a tenant file', () => {
  const tenants = [{ name: 'a', qos: { rateLimit: '10Gbps', weight: 2 } }, { name: '007' }];
  const yaml = '# ours\nname: a\nqos:\n  rateLimit: 10Gbps # agreed\n  weight: 2\n---\nname: 007\n---\n';

  it.each([
    ['several documents', yaml],
    ['a BOM and CRLF', `\ufeff${yaml.replaceAll('\n', '\r\n')}`],
    ['lone CRs', yaml.replaceAll('\n', '\r')],
    ['JSON with tabs and a comment', `// ours\n${JSON.stringify(tenants, null, '\t')}`],
    ['quoted numbers and none', '- {name: a, qos: {rateLimit: 10Gbps, weight: "2"}, peers: none}\n- name: "007"'],
    [
      'a Kubernetes manifest',
      'apiVersion: verbway.dev/v1\nkind: Tenant\nmetadata: {name: a}\nspec: {qos: {rateLimit: 10Gbps, weight: 2}}\n---\nname: 007',
    ],
  ])('is read with %s', async (_, content) => expect(await readTenantFiles([saved(content)])).toEqual(tenants));

  it.each([
    ['peers: storage', { peers: ['storage'] }],
    ['peers: storage, web\ncidrs: 10.0.0.0/8', { peers: ['storage', 'web'], cidrs: ['10.0.0.0/8'] }],
    ['qos: {priority: Latency}\ndataPath: NIC', { qos: { priority: 'latency' }, dataPath: 'nic' }],
    ['qos: {rateLimit: none, weight: 2}\nquota: None\ncidrs: none\ndataPath: none', { qos: { weight: 2 } }],
    ['quota: {qps: none, sharedBytes: none, mrs: 0}', { quota: { mrs: 0 } }],
    ['direct: false', { direct: false }],
    ['direct: No', { direct: false }],
    ['direct: "FALSE "', { direct: false }],
    ['direct: yes', { direct: true }],
    ['direct: none', {}],
    ['peers: [none]', { peers: ['none'] }],
  ])('reads %j', async (fields, spec) =>
    expect(await readTenantFiles([saved(`name: none\n${fields}`)])).toEqual([{ name: 'none', ...spec }]),
  );

  it('reads what kubectl and `tenant list --json` print', async () => {
    const listed = [...tenants, { name: 'empty', qos: {}, quota: {}, peers: [], cidrs: [] }];
    const items = listed.map(({ name, ...spec }) => ({
      apiVersion: 'verbway.dev/v1',
      kind: 'Tenant',
      metadata: { name, uid: 'x' },
      spec,
    }));
    for (const printed of [listed, { apiVersion: 'v1', kind: 'List', metadata: { resourceVersion: '' }, items }]) {
      expect(await readTenantFiles([saved(JSON.stringify(printed))])).toEqual(listed);
    }
  });

  const inner = (['qos', 'quota'] as const).flatMap((group) =>
    Object.keys(TenantSpec.properties[group].properties).map((key) => `${group}.${key}`),
  );
  it.each([...Object.keys(TenantSpec.properties), ...inner])('is refused with a blank %s', async (field) => {
    for (const blank of ['', '~', 'null', '""', '" "']) {
      const file = saved(`name: a\n${field.replace('.', ':\n  ')}: ${blank}\n`);
      await expect(readTenantFiles([file])).rejects.toThrow(`tenant 1 (a): ${field}: is blank`);
    }
  });

  it.each([
    ['name: a\ncidrs:\n  -', /cidrs.0: must be a network/],
    ['apiVersion: verbway.dev/v1\nkind: Tenant\nmetadata: {name: a}\nspec:', /spec: must be a mapping/],
    ['apiVersion: other.example/v1\nkind: Tenant\nmetadata: {name: a}', /apiVersion: must be verbway.dev/],
    ['apiVersion: v1\nkind: List\nitems: []', /holds no tenant/],
    ['name: a\nqos: {ratelimit: 1Gbps}', /tenant 1 \(a\): qos.ratelimit: unknown key; did you mean rateLimit\?/],
    ['name: a\n---\nname: b\nqos: {rateLimit: 10G}', /tenant 2 \(b\): qos.rateLimit: "10G" is ambiguous/],
    ['name: a\nqos: {weight: 010}', /qos.weight: must be a whole number from 1 to 1000/],
    ['name: a\nqos: {messageRate: 1.000}', /qos.messageRate: must be a whole number/],
    ['name: a\ndirect: 0', /direct: must be true or false/],
    ['qos: {}', /name: is required/],
    ['name: a\n---\nname: a', /earlier tenant in the file has the same/],
    ['name: a\nname: b', /unique at line 2/],
    ['name:\u00a0a\npeers: []', /at line 1.*no-break spaces/],
    ['```yaml\nname: a\n```', /remove the lines/],
    ['# nothing', /holds no tenant/],
    [Buffer.from('\ufeffname: a', 'utf16le'), /save it as UTF-8/],
  ])('is refused: %j', (content, message) => expect(readTenantFiles([saved(content)])).rejects.toThrow(message));
});

describe('the configuration', () => {
  it('takes flags over variables over the file, in any spelling of a key', async () => {
    const config = saved('\ufeffpeer-port: 1\r\nlink_port: 1\r\ngidIndex: "1" # x\r\nbusyPoll: 2,4-5\r\n');
    const env = { VERBWAY_PEER_PORT: '2', VERBWAY_LINK_PORT: '2', VERBWAY_RUN_DIR: '/x' };
    expect(await loadConfig({ config, peerPort: '3' }, env)).toMatchObject({
      peerPort: 3,
      linkPort: 2,
      gidIndex: 1,
      busyPoll: [2, 4, 5],
      api: undefined,
      stateDir: '/x/state',
    });
  });

  it.each([
    ['bakend: soft', /unknown key "bakend"; did you mean backend\?/],
    ['backend: hard', /backend: must be one of soft, verbs/],
    ['api: 7470', /api: "7470" is not HOST:PORT/],
    ['runDir: /a\nrun-dir: /b', /runDir is set twice/],
    ['- a', /expected "key: value" lines/],
  ])('refuses %j', (content, message) => expect(loadConfig({ config: saved(content) }, {})).rejects.toThrow(message));

  it('names the variable that is wrong', () =>
    expect(loadConfig({}, { VERBWAY_GID_INDEX: 'x' })).rejects.toThrow(/^VERBWAY_GID_INDEX: must be a whole number/));

  it('is all in the manual', () => {
    const manual = readFileSync(join(ROOT, 'docs/configuration.md'), 'utf8');
    expect(SETTING_NAMES.map(flagOf).filter((flag) => !manual.includes(`\`${flag}`))).toEqual([]);
  });
});
