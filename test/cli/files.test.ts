import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { readTenantFile } from '../../src/cli/tenant-file.js';
import { flagOf, loadConfig, SETTING_NAMES } from '../../src/common/config.js';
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
    ['quoted numbers and empty keys', '- {name: a, qos: {rateLimit: 10Gbps, weight: "2"}, peers: }\n- name: "007"'],
    [
      'a Kubernetes manifest',
      'apiVersion: verbway.dev/v1\nkind: Tenant\nmetadata: {name: a}\nspec: {qos: {rateLimit: 10Gbps, weight: 2}}\n---\nname: 007',
    ],
  ])('is read with %s', async (_, content) => expect(await readTenantFile(saved(content))).toEqual(tenants));

  it.each([
    ['name: a\nqos: {ratelimit: 1Gbps}', /tenant 1 \(a\): qos.ratelimit: unknown key; did you mean rateLimit\?/],
    ['name: a\n---\nname: b\nqos: {rateLimit: 10G}', /tenant 2 \(b\): qos.rateLimit: "10G" is ambiguous/],
    ['name: a\nqos: {weight: 010}', /qos.weight: must be a whole number from 1 to 1000/],
    ['name: a\nqos: {messageRate: 1.000}', /qos.messageRate: must be a whole number/],
    ['name: a\npeers: b', /peers: must be a list/],
    ['qos: {}', /name: is required/],
    ['name: a\n---\nname: a', /earlier tenant in the file has the same/],
    ['name: a\nname: b', /unique at line 2/],
    ['name:\u00a0a\npeers: []', /at line 1.*no-break spaces/],
    ['```yaml\nname: a\n```', /remove the lines/],
    ['# nothing', /holds no tenant/],
    [Buffer.from('\ufeffname: a', 'utf16le'), /save it as UTF-8/],
  ])('is refused: %j', (content, message) => expect(readTenantFile(saved(content))).rejects.toThrow(message));
});

describe('the configuration', () => {
  it('takes flags over variables over the file, in any spelling of a key', async () => {
    const config = saved('\ufeffpeer-port: 1\r\nlink_port: 1\r\ngidIndex: "1" # x\r\nbusyPoll: 2,4-5\r\napi:\r\n');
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
