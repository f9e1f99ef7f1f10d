import { readFileSync, statSync } from 'node:fs';
import { request } from 'node:http';
import { join } from 'node:path';
import { Check } from 'typebox/schema';
import { describe, expect, it } from 'vitest';
import { ERROR_CATALOGUE } from '../../src/common/errors.js';
import { RestClient } from '../../src/common/rest-client.js';
import { routerFixture } from '../clients/fixture.js';
import { eventually, ROOT } from '../support/index.js';

const fixture = routerFixture();
const call = (...args: Parameters<typeof fixture.router.request>) => fixture.router.request(...args);
const api = (method: string, path: string, body?: unknown) => fixture.router.api(method, path, body);

const FULL_TENANT = {
  qos: { rateLimit: '10Gbps', messageRate: 500000, weight: 2, priority: 'latency', dscp: 26 },
  quota: { contexts: 256, qps: 4096, cqs: 4096, mrs: 65536, registeredBytes: '64GiB' },
  peers: ['storage'],
  cidrs: ['10.0.0.0/16'],
  dataPath: 'soft',
  direct: false,
};

function sendRaw(method: string, path: string, type: string, body: string) {
  const socketPath = join(fixture.router.runDir, 'api.sock');
  return new Promise((resolve, reject) => {
    request({ socketPath, method, path, agent: false, headers: { 'content-type': type } }, async (reply) =>
      resolve({ status: reply.statusCode, ...JSON.parse((await reply.toArray()).join('') || '{}') }),
    )
      .on('error', reject)
      .end(body);
  });
}

describe('tenants', () => {
  it('are created, read, put back, replaced and deleted, with each change in the log', async () => {
    const path = '/v1/tenants/life';
    expect((await call('PUT', path, FULL_TENANT)).status).toBe(201);
    const read = await api('GET', path);
    expect(read).toEqual({ name: 'life', ...FULL_TENANT });
    expect((await call('PUT', path, read)).status).toBe(200);
    await api('PUT', `${path}/qos`, { weight: 5 });
    expect(await api('GET', path)).toEqual({ ...read, qos: { weight: 5 } });
    expect(await api('PUT', path, {})).toEqual({ name: 'life' });
    expect(await sendRaw('DELETE', path, 'application/json', '')).toEqual({ status: 204 });
    for (const method of ['GET', 'DELETE']) expect((await call(method, path)).status).toBe(404);
    expect((await call('PUT', `${path}/qos`, {})).status).toBe(404);
    await fixture.router.program.printed(/"by":"uid \d+".*"path":"\/v1\/tenants\/life\/qos","body":{"weight":5}/);
  });

  it('keep what a merge patch leaves out, and lose what it sets to null', async () => {
    const name = await fixture.tenant(FULL_TENANT);
    const [path, type] = [`/v1/tenants/${name}`, 'application/merge-patch+json'];
    const qos = { ...FULL_TENANT.qos, rateLimit: '1Gbps', dscp: undefined };
    const patch = JSON.stringify({ qos: { rateLimit: '1Gbps', dscp: null }, peers: ['a'], dataPath: null });
    const patched = { name, ...FULL_TENANT, qos, peers: ['a'], dataPath: undefined };
    expect(await sendRaw('PATCH', path, type, patch)).toEqual({ status: 200, ...patched });
    expect(await sendRaw('PUT', path, type, '{}')).toMatchObject({ status: 415 });
    expect(await api('GET', path)).toEqual(patched);
    expect(await api('PATCH', `${path}/qos`, { weight: null })).toEqual({ ...qos, weight: undefined });
    expect(await api('PATCH', path, { direct: null })).not.toHaveProperty('direct');
    expect((await call('PATCH', path, {}, { 'if-match': '"old"' })).status).toBe(412);
    expect((await call('PATCH', '/v1/tenants/absent/qos', {})).status).toBe(404);
    expect(await call('PATCH', '/v1/tenants/new', { qos: { weight: null } })).toMatchObject({ status: 201 });
  });

  it('take every one of many patches at once', async () => {
    const path = `/v1/tenants/${await fixture.tenant()}`;
    await Promise.all(Object.entries(FULL_TENANT.quota).map(([key, n]) => api('PATCH', path, { quota: { [key]: n } })));
    expect((await api('GET', path)).quota).toEqual(FULL_TENANT.quota);
  });

  it.each([
    [{ qos: { ratelimit: null } }, 'qos.ratelimit', /did you mean rateLimit/],
    [{ qos: { rateLimit: '' } }, 'qos.rateLimit', /cannot read/],
    [{ direct: 'no' }, 'direct', /true or false/],
    [{ cidrs: [null] }, 'cidrs.0', /a network/],
    [{ name: 'other' }, 'name', /as in the path/],
    [null, 'body', /a mapping/],
  ])('refuse the patch %j, and stay as they were', async (body, field, detail) => {
    const name = await fixture.tenant(FULL_TENANT);
    const refusal = { status: 400, field, detail: expect.stringMatching(detail) };
    expect((await call('PATCH', `/v1/tenants/${name}`, body)).body).toMatchObject(refusal);
    expect(await api('GET', `/v1/tenants/${name}`)).toEqual({ name, ...FULL_TENANT });
  });

  it("keep their other settings through the manual's first example", async () => {
    const example = /-X (\w+) http:\/\/localhost(\S+) .*?Content-Type: (.*?)' -d '(.*?)'/s;
    const [, method, path, type, body] = readFileSync(join(ROOT, 'docs/rest.md'), 'utf8').match(example) ?? [];
    await api('PUT', path, { ...FULL_TENANT, qos: { ...FULL_TENANT.qos, rateLimit: '1Mbps' } });
    expect(await sendRaw(method, path, type, body)).toMatchObject({ status: 200, ...FULL_TENANT });
  });

  it('let one of many conditional writers win', async () => {
    const path = `/v1/tenants/${await fixture.tenant()}`;
    const stale = { 'if-match': String((await call('GET', path)).headers.etag) };
    const replies = await Promise.all([1, 2, 3, 4].map((weight) => call('PUT', `${path}/qos`, { weight }, stale)));
    expect(replies.map(({ status }) => status).sort()).toEqual([200, 412, 412, 412]);
    const winner = replies.find(({ status }) => status === 200);
    expect(await call('GET', `${path}/qos`)).toMatchObject({
      body: winner?.body,
      headers: { etag: winner?.headers.etag },
    });
    expect((await call('DELETE', path, undefined, stale)).status).toBe(412);
    expect((await call('PUT', path, {}, { 'if-none-match': '*' })).status).toBe(412);
    expect((await call('PUT', '/v1/tenants/absent', {}, { 'if-match': '*' })).status).toBe(412);
  });

  it.each([
    [{ qos: { rateLimit: '10G' } }, 'qos.rateLimit', /write 10Gbps for bits/],
    [{ qos: { rateLimit: 1e9 } }, 'qos.rateLimit', /a rate with its unit/],
    [{ qos: { weight: null } }, 'qos.weight', /from 1 to 1000, not null/],
    [{ qos: { weight: '2' } }, 'qos.weight', /whole number/],
    [{ qos: { priority: 'high' } }, 'qos.priority', /one of bulk, latency/],
    [{ direct: 0 }, 'direct', /true or false/],
    [{ quota: { qp: 1 } }, 'quota.qp', /did you mean qps/],
    [{ quota: { registeredBytes: -1 } }, 'quota.registeredBytes', /a size such as/],
    [{ peers: ['ok', '../x'] }, 'peers.1', /lower-case letters/],
    [{ cidrs: ['10.0.0.0/33'] }, 'cidrs.0', /not a network/],
    [{ name: 'other' }, 'name', /as in the path/],
    [[], 'body', /a mapping/],
  ])('refuse %j, naming the field, and stay as they were', async (body, field, detail) => {
    const name = await fixture.tenant(FULL_TENANT);
    expect(await call('PUT', `/v1/tenants/${name}`, body)).toMatchObject({
      status: 400,
      headers: { 'content-type': expect.stringContaining('application/problem+json') },
      body: { status: 400, code: 'invalid', field, detail: expect.stringMatching(detail) },
    });
    expect(await api('GET', `/v1/tenants/${name}`)).toEqual({ name, ...FULL_TENANT });
  });
});

it('answers whatever is wrong with a request with a problem document', async () => {
  const [path, json] = ['/v1/tenants/raw', 'application/json'];
  expect(await sendRaw('PUT', path, json, '{"qos":')).toMatchObject({ status: 400, field: 'body' });
  expect(await sendRaw('PUT', path, json, '')).toMatchObject({ status: 400, field: 'body' });
  expect(await sendRaw('PUT', path, json, '{"__proto__":{}}')).toMatchObject({ status: 400, field: '__proto__' });
  expect(await sendRaw('PUT', path, 'text/plain', '{}')).toMatchObject({ code: 'unsupported-media-type' });
  expect(await sendRaw('PUT', path, json, ' '.repeat(65537))).toMatchObject({ code: 'too-large' });
  expect(await sendRaw('PUT', '/v1/tenants/..%2Fx', json, '{}')).toMatchObject({ status: 400, field: 'name' });
  expect((await call('GET', '/v1/tenants/%ZZ')).body).toMatchObject({ status: 400, field: 'path' });
  expect((await call('GET', '/v2')).body).toMatchObject({ status: 404, code: 'not-found' });
  expect(await sendRaw('PUT', path, json, '\ufeff{}')).toEqual({ status: 201, name: 'raw' });
});

describe('endpoints', () => {
  it('are found by id, name and address, and keep an address to themselves', async () => {
    const tenant = await fixture.tenant();
    const created = await call('PUT', '/v1/endpoints/db', { tenant, addresses: ['FD00::0:1'] });
    const { id } = created.body;
    expect(created).toMatchObject({ status: 201, body: { name: 'db', addresses: ['fd00::1'], deviceName: 'vway0' } });
    expect(await api('GET', `/v1/endpoints?tenant=${tenant}`)).toEqual([await api('GET', `/v1/endpoints/${id}`)]);
    expect(await api('GET', `/v1/tenants/${tenant}/addresses/fd00:0::1`)).toMatchObject({ endpointId: id });
    const twin = await call('POST', '/v1/endpoints', { tenant, addresses: ['fd00::1'] });
    expect(twin).toMatchObject({ status: 409, body: { code: 'address-in-use' } });

    const stale = { 'if-match': String(created.headers.etag) };
    expect((await call('PUT', '/v1/endpoints/db/qos', { rateLimit: '1Gbps' }, stale)).status).toBe(200);
    expect((await call('DELETE', '/v1/endpoints/db', undefined, stale)).status).toBe(412);
    await api('DELETE', '/v1/endpoints/db');
    expect((await call('GET', `/v1/tenants/${tenant}/addresses/fd00::1`)).status).toBe(404);
  });

  it('go when the connection that holds their attachment closes', async () => {
    const tenant = await fixture.tenant();
    const { id } = await api('POST', '/v1/attachments', { endpoint: { tenant }, held: true });
    const socketPath = join(fixture.router.runDir, 'api.sock');
    const holder = request({ socketPath, path: `/v1/attachments/${id}/hold`, agent: false }).on('error', () => {});
    await new Promise((resolve) => holder.on('response', resolve).end());
    const client = new RestClient({ runDir: fixture.router.runDir });
    expect(await client.listEndpoints(tenant)).toHaveLength(1);
    holder.destroy();
    await eventually(async () => expect(await client.listEndpoints(tenant)).toEqual([]), 20_000);
  });
});

it("is served to the router's user only", () => {
  expect(statSync(join(fixture.router.runDir, 'api.sock')).mode & 0o777).toBe(0o600);
});

describe('the OpenAPI description', () => {
  it('lists the routes that the manual lists, which also has every error code', async () => {
    const manual = readFileSync(join(ROOT, 'docs/rest.md'), 'utf8');
    const { paths } = await api('GET', '/openapi.json');
    const described = Object.entries<object>(paths).flatMap(([path, methods]) =>
      Object.keys(methods).map((method) => `${method.toUpperCase()} ${path}`),
    );
    const documented = [...manual.matchAll(/^\| `(\/[^`?]*)[^|]*\| ([A-Z, ]+) \|/gm)].flatMap(([, path, methods]) =>
      methods.split(', ').map((method) => `${method} ${path}`),
    );
    expect(documented.sort()).toEqual(described.sort());
    for (const [code, { status }] of Object.entries(ERROR_CATALOGUE))
      expect(manual).toContain(`| \`${code}\` | ${status} |`);
  });

  it('fits what each GET returns', async () => {
    const tenant = await fixture.tenant(FULL_TENANT);
    const place = await fixture.place(tenant);
    await (await fixture.open(place)).createQp();
    let checked = 0;
    for (const [template, { get }] of Object.entries<Operations>((await api('GET', '/openapi.json')).paths)) {
      const schema = get?.responses[200].content?.['application/json'].schema;
      if (!schema || schema.type === 'string') continue;
      const id = template.includes('attachments') ? place.id : place.endpoint.id;
      const path = template.replace('{name}', tenant).replace('{ip}', '10.0.0.1').replace('{id}', id);
      const body = await api('GET', path.replace('reachability', `reachability?from=${id}&to=${id}`));
      expect(Check(schema, body), `${path}: ${JSON.stringify(body)}`).toBe(true);
      checked++;
    }
    expect(checked).toBeGreaterThan(20);
  });
});

type Operations = { get?: { responses: { 200: { content?: Record<string, { schema: { type?: string } }> } } } };
