import { chmodSync, copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import type { Finding } from '../../src/common/report-schemas.js';
import { RestClient } from '../../src/common/rest-client.js';
import { eventually, type Program, run, type Scope, VERBWAY } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';

const [ADMIN, VIEWER, OWN] = ['admin', 'viewer', 'own'].map((name) => `${name}-0123456789abcdef`);
const TOKENS = `- {name: alice, role: admin, token: ${ADMIN}}
- {name: prometheus, role: viewer, token: ${VIEWER}}
- {name: team, role: viewer, tenant: own, token: ${OWN}}
`;

async function listen(scope: Scope, ...args: string[]) {
  const router = scope.start([...VERBWAY, 'router', '--run-dir', scope.directory(), '--api', '127.0.0.1:0', ...args]);
  await router.printed(/router ready/, 120_000);
  return { router, url: (await router.printed(/"url":"([^"]+)"/))[1] };
}

async function makeKeyPair(directory: string) {
  const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', join(directory, 'tls.key')];
  const names = ['-subj', '/CN=router', '-addext', 'subjectAltName=IP:127.0.0.1'];
  await run(['openssl', 'req', '-x509', '-days', '5', ...key, ...names, '-out', join(directory, 'tls.crt')]);
  return readFileSync(join(directory, 'tls.crt'));
}

describe('REST on TCP with tokens and TLS', () => {
  const scope = suiteScope();
  const directory = scope.directory();
  const tokenFile = join(directory, 'tokens.yaml');
  let router: Program;
  let url: string;
  let ca: Buffer;
  const as = (token?: string) => new RestClient({ url, token, ca });
  const refused = (call: Promise<unknown>, code: string) => expect(call).rejects.toMatchObject({ code });

  beforeAll(async () => {
    writeFileSync(tokenFile, TOKENS, { mode: 0o600 });
    ca = await makeKeyPair(directory);
    const flags = ['--api-token-file', tokenFile, '--api-tls-dir', directory, '--metrics-endpoints', '2'];
    ({ router, url } = await listen(scope, ...flags));
    for (const tenant of ['own', 'other', 'third']) {
      await as(ADMIN).putTenant(tenant, {});
      await as(ADMIN).send('PUT', `/v1/endpoints/${tenant}`, { tenant, addresses: ['10.0.0.1'] });
    }
  });

  it('serves nothing but the probes and the description without a token', async () => {
    const { paths } = await as().get<{ paths: Record<string, object> }>('/openapi.json');
    const open: string[] = [];
    for (const [path, methods] of Object.entries(paths)) {
      for (const method of Object.keys(methods)) {
        const attempt = as('not-0123456789abcdef').send(method, path.replace(/{\w+}/g, 'own'));
        if ((await attempt.catch(({ code }) => code)) !== 'unauthenticated') open.push(path);
      }
    }
    expect(open.sort()).toEqual(['/healthz', '/openapi.json', '/readyz']);
    await refused(as().listTenants(), 'unauthenticated');
  });

  it('logs who made a change, and never a token', async () => {
    await router.printed(/"by":"alice","from":"127.0.0.1","method":"PUT","path":"\/v1\/tenants\/own"/);
    expect(router.output).not.toContain('0123456789abcdef');
  });

  it('names the endpoint in the log of a change, whatever the caller called it', async () => {
    const { id } = (await as(ADMIN).send<{ id: string }>('PUT', '/v1/endpoints/passing', { tenant: 'third' })).body;
    await as(ADMIN).deleteEndpoint('passing');
    for (const method of ['PUT', 'DELETE'])
      await router.printed(
        new RegExp(`"${method}","path":"/v1/endpoints/passing".*"endpoint":"${id}","tenant":"third"`),
      );
  });

  it('refuses a token once it has expired, and logs each kind of denial', async () => {
    testScope().defer(() => writeFileSync(tokenFile, TOKENS));
    const entry = (name: string, expires: string) =>
      `- {name: ${name}, role: admin, expires: ${expires}, token: ${name}-0123456789abcdef}\n`;
    writeFileSync(tokenFile, TOKENS + entry('past', '2020-01-01') + entry('future', '2999-01-01T12:00:00+02:00'));
    expect(await as('future-0123456789abcdef').listTenants()).toHaveLength(3);
    await expect(as('past-0123456789abcdef').listTenants()).rejects.toThrow('token past expired at 2020-01-01');
    await refused(as(VIEWER).send('POST', '/v1/endpoints/own/capture', {}), 'forbidden');
    await router.printed(/"by":"prometheus".*"path":"\/v1\/endpoints\/own\/capture".*is read-only.*"denied"/);
    expect(router.output).toMatch(/"from":"127.0.0.1".*not in the router's token file.*"denied"/);
    for (const expires of ['2999-02-30', '2999-01-01T12:00:00', 'soon', '']) {
      writeFileSync(tokenFile, entry('future', expires));
      await refused(as('future-0123456789abcdef').listTenants(), 'unauthenticated');
    }
    await router.printed(/entry 1: expires: must be a date such as/);
  });

  it("runs doctor for a tenant's own token, on that tenant's endpoints only", async () => {
    const doctor = (...args: string[]) =>
      testScope().start([...VERBWAY, 'doctor', ...args, '--url', url, '--ca-file', join(directory, 'tls.crt')], {
        env: { VERBWAY_TOKEN: OWN },
      });
    const [all, one, across] = await Promise.all(
      [doctor(), doctor('own'), doctor('own', 'other/10.0.0.1')].map((it) => it.finished()),
    );
    for (const { stdout } of [all, one]) expect(stdout).toContain('is published in tenant own');
    expect(all.stdout).not.toMatch(/other|third|store/);
    expect(across.stdout).toContain('no endpoint of tenant own or its peers is "other/10.0.0.1"');
    expect(await as(OWN).get('/v1/reachability?from=10.0.0.1&to=own')).toContainEqual(
      expect.objectContaining({ subject: 'address', outcome: 'ok' }),
    );
    await refused(as(OWN).get('/v1/reachability?from=other&to=own'), 'not-found');
    await refused(as(OWN).get('/v1/cluster/endpoints?tenant=other'), 'forbidden');
  });

  it('lets a viewer change nothing, and nobody touch attachments', async () => {
    expect(await as(VIEWER).listTenants()).toHaveLength(3);
    await refused(as(VIEWER).putTenant('own', {}), 'forbidden');
    await refused(as(OWN).deleteEndpoint('own'), 'forbidden');
    await refused(as(ADMIN).listAttachments(), 'forbidden');
  });

  it("shows a tenant's viewer that tenant only, on every route", async () => {
    const { paths } = await as().get<{ paths: Record<string, { get?: object }> }>('/openapi.json');
    const otherId = (await as(ADMIN).getEndpoint('other')).id;
    for (const template of Object.keys(paths).filter((path) => paths[path].get && path !== '/openapi.json')) {
      const path = template.replace('{ip}', '10.0.0.1').replace(/{\w+}/g, 'other');
      if (path !== template)
        await expect(as(OWN).get(path), path).rejects.toThrow(/limited to|no endpoint|Unix socket/);
      else expect(JSON.stringify(await as(OWN).get(path).catch(String))).not.toMatch(new RegExp(`other|${otherId}`));
    }
    expect(await as(OWN).listEndpoints()).toMatchObject([{ name: 'own' }]);
    expect(await as(OWN).get('/metrics')).toContain('verbway_tenant_quota{tenant="own",resource="qps"}');
  });

  it('bounds the series of endpoints, and reports the certificate', async () => {
    const page = await as(VIEWER).get<string>('/metrics');
    expect(page.match(/^verbway_endpoint_clients{/gm)).toHaveLength(2);
    expect(page).toContain('\nverbway_endpoints_without_series 1\n');
    expect(page).toMatch(/^verbway_certificate_expiry_timestamp_seconds{use="api"} \d{10}$/m);
    const warning = expect.objectContaining({ subject: 'api certificate', outcome: 'warning' });
    expect(await as(VIEWER).get('/v1/checks')).toContainEqual(warning);
  });

  it('serves the CLI', async () => {
    const flags = ['--url', url, '--ca-file', join(directory, 'tls.crt'), '--json'];
    const output = await run([...VERBWAY, 'tenant', 'list', ...flags], { env: { VERBWAY_TOKEN: OWN } });
    expect(JSON.parse(output)).toEqual([{ name: 'own' }]);
  });

  it('follows changes to the token file, and admits nobody while it is broken', async () => {
    testScope().defer(() => writeFileSync(tokenFile, TOKENS));
    writeFileSync(tokenFile, `${OWN}\n`);
    await refused(as(ADMIN).listTenants(), 'unauthenticated');
    expect(await as(OWN).listTenants()).toHaveLength(3);
    writeFileSync(tokenFile, `- {name: x, role: root, token: ${OWN}}`);
    await refused(as(OWN).listTenants(), 'unauthenticated');
    await router.printed(/entry 1: role: must be one of admin, viewer/);
  });

  it.each([
    ['among named ones', `${TOKENS}- bare-0123456789abcdef\n`],
    ['in a document of its own', `${TOKENS}---\nbare-0123456789abcdef\n`],
    ['with a name but no role', `${TOKENS}- {name: x, token: bare-0123456789abcdef}\n`],
    ['with a blank role', `${TOKENS}- {name: x, role: , token: bare-0123456789abcdef}\n`],
    ['with a blank tenant', `${TOKENS}- {name: x, role: viewer, tenant: , token: bare-0123456789abcdef}\n`],
  ])('does not admit a token %s', async (_, content) => {
    testScope().defer(() => writeFileSync(tokenFile, TOKENS));
    writeFileSync(tokenFile, content);
    await refused(as('bare-0123456789abcdef').listTenants(), 'unauthenticated');
    expect(router.output).not.toContain('0123456789abcdef');
  });

  it('reports a token file or key that others can read', async () => {
    const exposed = async () =>
      (await as(ADMIN).get<Finding[]>('/v1/checks')).filter(({ subject }) => subject === 'secrets');
    expect(await exposed()).toEqual([]);
    for (const path of [tokenFile, join(directory, 'tls.key')]) {
      chmodSync(path, 0o644);
      expect(await exposed()).toMatchObject([{ detail: `other users can read ${path} (mode 644)` }]);
      chmodSync(path, 0o600);
    }
  });

  it('picks up a renewed certificate', async () => {
    const renewed = scope.directory();
    ca = await makeKeyPair(renewed);
    expect(await as().isReady()).toBe(false);
    for (const file of ['tls.crt', 'tls.key']) copyFileSync(join(renewed, file), join(directory, file));
    await eventually(() => as().isReady());
  });
});

describe('REST on loopback does not start', () => {
  const directory = suiteScope().directory();
  const [empty, absent] = [join(directory, 'empty'), join(directory, 'absent')];
  beforeAll(() => writeFileSync(empty, '# none yet\n'));

  it.each([
    ['with no token file', {}, /--api: needs --api-token-file/],
    [
      'with a misspelt variable',
      { VERBWAY_API_TOKENFILE: empty },
      /did you mean VERBWAY_API_TOKEN_FILE.*--api: needs/s,
    ],
    ['with a blank variable', { VERBWAY_API_TOKEN_FILE: '' }, /VERBWAY_API_TOKEN_FILE: is blank/],
    ['with an empty file', { VERBWAY_API_TOKEN_FILE: empty }, /holds no token/],
    ['with a missing file', { VERBWAY_API_TOKEN_FILE: absent }, /absent: ENOENT/],
  ])('%s', async (_, env, message) => {
    const scope = testScope();
    const argv = [...VERBWAY, 'router', '--run-dir', scope.directory(), '--api', '127.0.0.1:0'];
    const { status, stderr } = await scope.start(argv, { env }).finished(20_000);
    expect([status, stderr]).toEqual([1, expect.stringMatching(message)]);
  });
});
