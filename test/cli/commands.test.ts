import { once } from 'node:events';
import { rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { printable } from '../../src/cli/output.js';
import { compareReadings } from '../../src/cli/top-view.js';
import { VERSION } from '../../src/common/version.js';
import { routerFixture } from '../clients/fixture.js';
import { connectedPair } from '../clients/raw-device.js';
import { eventually, Router, VERBWAY } from '../support/index.js';
import { testScope } from '../support/vitest.js';

const fixture = routerFixture();
const start = (line: string) => fixture.router.cli(line.split(' '));
const verbway = (line: string) => start(line).succeeded();
const json = async (line: string) => JSON.parse(await verbway(`${line} --json`));
const api = (method: string, path: string, body?: unknown) => fixture.router.api(method, path, body);

async function failure(line: string) {
  const program = await start(line).finished();
  expect(program.status).toBe(1);
  return program.output;
}

function apply(content: string, flags = '') {
  const program = start(`tenant apply -f -${flags}`);
  program.child.stdin?.end(content);
  return program.finished();
}

describe('verbway tenant', () => {
  it('sets some settings and keeps the rest, also when two run at once', async () => {
    await Promise.all([
      verbway('tenant set web --rate-limit 10Gbps --weight 2 --peers a,b'),
      verbway('tenant set web --quota qps=5,registeredBytes=1Gi'),
    ]);
    expect(await json('tenant set web --weight none --remove-peer a --add-peer c')).toEqual({
      name: 'web',
      qos: { rateLimit: '10Gbps' },
      quota: { qps: 5, registeredBytes: '1Gi' },
      peers: ['b', 'c'],
    });
    expect(await verbway('tenant get web')).toMatch(/^web +10Gbps .* b,c .*^registeredBytes +0B +1GiB$/ms);
    expect(await failure('tenant set web --rate-limit 10G')).toMatch(/^verbway: qos.rateLimit: "10G" is ambiguous/);
    await verbway('tenant delete web');
    expect(await verbway('tenant')).not.toMatch(/^web/m);
  });

  it('sets and clears `direct`', async () => {
    const name = await fixture.tenant();
    expect(await verbway(`tenant set ${name} --direct false`)).toMatch(/DIRECT.*\n.* no /);
    expect(await failure(`tenant set ${name} --direct never`)).toMatch(/direct: must be true or false, not "never"/);
    expect(await json(`tenant set ${name} --weight 2`)).toMatchObject({ direct: false });
    expect(await json(`tenant set ${name} --direct Yes`)).toMatchObject({ direct: true });
    expect(await json(`tenant set ${name} --direct none`)).not.toHaveProperty('direct');
  });

  it('applies a whole file or, if any of it is wrong, none', async () => {
    await api('PUT', '/v1/tenants/same', {});
    await api('PUT', '/v1/tenants/old', { peers: ['x'] });
    const file = 'name: fresh\n---\nname: same\n---\nname: old\n';
    expect((await apply(`${file}qos: {weight: 0}`)).stderr).toMatch(/tenant 3 \(old\): qos.weight/);
    expect((await apply(file, ' --dry-run')).stdout).toContain('tenant fresh created (dry run)');
    expect((await apply(file)).stdout).toBe('tenant fresh created\ntenant same unchanged\ntenant old changed\n');
    expect(await api('GET', '/v1/tenants/old')).toEqual({ name: 'old' });
  });

  it('shows old and new values in a dry run, and prunes what the file lacks', async () => {
    const router = await Router.start(testScope());
    await router.api('PUT', '/v1/tenants/kept', { qos: { rateLimit: '1Gbps', weight: 2 }, peers: ['a'] });
    await router.api('PUT', '/v1/tenants/idle', { quota: { qps: 5 } });
    await router.api('PUT', '/v1/tenants/used', {});
    await router.api('PUT', '/v1/endpoints/db', { tenant: 'used' });
    const before = await router.api('GET', '/v1/tenants');
    const prune = (...flags: string[]) => {
      const program = router.cli(['tenant', 'apply', '-f', '-', '--prune', ...flags]);
      program.child.stdin?.end('{name: kept, qos: {rateLimit: 2Gbps, weight: 2}, direct: false}');
      return program.finished();
    };
    expect((await prune('--dry-run')).stdout.split('\n')).toEqual([
      ...['tenant kept changed (dry run)', '  qos.rateLimit: 1Gbps -> 2Gbps', '  peers: ["a"] -> none'],
      ...['  direct: none -> false', 'tenant idle deleted (dry run)', '  quota.qps: 5 -> none'],
      ...['tenant used deleted (dry run)', ''],
    ]);
    expect((await prune()).stderr).toMatch(/deleting tenant used .*--force/s);
    expect(await router.api('GET', '/v1/tenants')).toEqual(before);
    await prune('--force');
    expect(await router.api('GET', '/v1/tenants')).toMatchObject([{ name: 'kept', qos: { rateLimit: '2Gbps' } }]);
  });

  it('applies every file that it is given, or none', async () => {
    const [one, two, again] = ['one', 'two', 'one'].map((name, index) => {
      const path = join(fixture.router.stateDir, `../${index}.yaml`);
      writeFileSync(path, `name: ${name}`);
      return path;
    });
    expect(await failure(`tenant apply -f ${one} -f ${again}`)).toContain(`an earlier tenant in ${one} has the same`);
    expect(await verbway(`tenant apply -f ${one} --file ${two}`)).toBe('tenant one created\ntenant two created\n');
  });

  it('clears a setting for "none", and for nothing else', async () => {
    const spec = { qos: { rateLimit: '1Gbps' }, quota: { qps: 5 }, peers: ['a'], cidrs: ['10.0.0.0/8'] };
    const name = await fixture.tenant(spec);
    const refusals = {
      '--cidrs=': /--cidrs: is blank/,
      '--cidrs=,': /cidrs.0: "" is not a network/,
      '--cidrs none --cidrs 10.0.0.0/8': /cannot go with other values/,
      '--quota qps=': /quota.qps: must be a whole number/,
      '--quota qp=none': /quota.qp: unknown key/,
      '--quota qps=1 --quota qps=none': /"qps" is given two values/,
      '--rate-limit 2Gbps --rate-limit none': /--rate-limit: takes one value/,
    };
    for (const [flags, reason] of Object.entries(refusals))
      expect(await failure(`tenant set ${name} ${flags}`)).toMatch(reason);
    expect(await api('GET', `/v1/tenants/${name}`)).toEqual({ name, ...spec });
    const cleared = await json(`tenant set ${name} --rate-limit none --quota qps=none --cidrs none --remove-peer a`);
    expect(cleared).toEqual({ name });
  });

  it('deletes a tenant that is in use only when forced', async () => {
    const [first, second] = await fixture.openTwo();
    await connectedPair(first, second);
    const { tenant } = first.place.endpoint;
    expect(await failure(`tenant delete ${tenant}`)).toMatch(/ENDPOINTS +ATTACHED +QPS\n\S+ +2 +2 +2\n.*--force/);
    await first.createQp();
    await verbway(`tenant delete ${tenant} --force`);
    expect(await api('GET', `/v1/endpoints?tenant=${tenant}`)).toEqual([]);
  });

  it.each([
    ['\n', 1, 200],
    ['y\n', 0, 404],
  ])('asks on a terminal before it deletes a tenant with endpoints: %j', async (answer, status, afterwards) => {
    const { tenant } = (await fixture.place()).endpoint;
    const line = [...VERBWAY, 'tenant', 'delete', tenant, '--run-dir', fixture.router.runDir].join(' ');
    const terminal = fixture.router.scope.start(['script', '--quiet', '--return', '--command', line, '/dev/null']);
    await terminal.printed(/\[y\/N\]/);
    terminal.write(answer);
    expect((await terminal.finished()).status).toBe(status);
    expect((await fixture.router.request('GET', `/v1/tenants/${tenant}`)).status).toBe(afterwards);
  });
});

it('verbway endpoint creates, limits and deletes a named endpoint', async () => {
  const tenant = await fixture.tenant();
  await verbway(`endpoint create db --tenant ${tenant} --ip 10.0.0.1 --ip fd00::1 --message-rate 5 --label a=b=c`);
  expect(await json('endpoint set db --rate-limit 1Gbps')).toMatchObject({
    qos: { rateLimit: '1Gbps', messageRate: 5 },
    labels: { a: 'b=c' },
  });
  expect(await verbway(`endpoint list --tenant ${tenant}`)).toMatch(/db +t\d+ +10.0.0.1,fd00::1 +vway0 +staged/);
  await verbway('endpoint delete db');
  expect(await api('GET', `/v1/endpoints?tenant=${tenant}`)).toEqual([]);
});

it('shows connections and refusals, and injects faults into them', async () => {
  const [first, second] = await fixture.openTwo();
  const [{ qpNum }] = await connectedPair(first, second);
  await expect(first.connect(await first.createQp(), '10.9.9.9', 2)).rejects.toThrow();
  const { id, tenant } = first.place.endpoint;
  expect(await verbway(`endpoint qps ${id}`)).toMatch(new RegExp(`RC +RTS +switch +\\d+ +${tenant}/10.0.0.2 +0x`));
  expect(await verbway(`endpoint refusals ${id}`)).toContain('no endpoint has 10.9.9.9');
  expect(await verbway('top --interval 50ms')).toMatch(
    new RegExp(`${tenant}/10.0.0.1 +${tenant}/10.0.0.2 +RTS +switch +1`),
  );

  await verbway(`fault qp ${id} 0x${qpNum.toString(16)}`);
  await eventually(async () =>
    expect(await api('GET', `/v1/endpoints/${id}/qps`)).toContainEqual(
      expect.objectContaining({ qpNum, state: 'ERR' }),
    ),
  );
  await Promise.all([`delay ${id} 1.5ms`, `loss ${id} 25%`, `port ${id} down`].map((line) => verbway(`fault ${line}`)));
  expect(await json(`fault show ${id}`)).toEqual({ portDown: true, delayMicroseconds: 1500, datagramLoss: 0.25 });
  expect(await failure(`doctor ${id} 10.0.0.2`)).toMatch(/FAULT.*port was taken down.*\n +fix: verbway fault clear/);
  expect(await failure(`fault loss ${id} 1`)).toMatch(/not a percentage/);
  expect(await verbway(`fault clear ${id}`)).toMatch(/^up +0ms +0%$/m);
});

it('prints the QPs of a router that reports no path', async () => {
  const runDir = fixture.router.scope.directory();
  const connections = [{ endpoint: 'ep-1', peerTenant: 'a', peerAddress: '10.0.0.2', state: 'RTS', qps: 3 }];
  const qps = [{ qpNum: 17, endpoint: 'ep-1', tenant: 'a', client: 4, type: 'RC', state: 'RTS' }];
  const server = createServer(({ url }, reply) => {
    const traffic = { uptimeSeconds: process.uptime(), threads: [], tenants: [], endpoints: [], connections };
    reply.setHeader('content-type', 'application/json').end(JSON.stringify(url === '/v1/traffic' ? traffic : qps));
  });
  onTestFinished(() => void server.close());
  await once(server.listen(join(runDir, 'api.sock')), 'listening');
  expect(await verbway(`endpoint qps ep-1 --run-dir ${runDir}`)).toMatch(/^0x000011 +RC +RTS +- +4 /m);
  expect(await verbway(`top --interval 50ms --run-dir ${runDir}`)).toMatch(/^ep-1 +a\/10.0.0.2 +RTS +- +3$/m);
});

describe('verbway doctor', () => {
  it('passes a sound router, and says how to start a missing one', async () => {
    expect(await verbway('doctor')).toMatch(/^ok +native parts.*^ok +router.*^ok +store/ms);
    expect(await failure(`doctor --run-dir ${fixture.router.runDir}/none`)).toMatch(
      /FAULT +router.*\n +fix: start one/,
    );
  });

  it('says why one endpoint cannot reach another, with a fix that works', async () => {
    const [a, b] = [await fixture.tenant(), await fixture.tenant()];
    await fixture.place(a, '10.1.0.1');
    await fixture.place(b, '10.1.0.2');
    await api('PUT', `/v1/tenants/${a}`, { peers: [b] });
    const report = await failure('doctor 10.1.0.1 10.1.0.2');
    expect(report).toContain(`tenant ${b} does not name ${a} as a peer`);
    await verbway(report.match(/fix: verbway (.*)/)?.[1] ?? '');
    await verbway('doctor 10.1.0.1 10.1.0.2');
    const { endpoint: rival } = await fixture.place(b, '10.1.0.1');
    expect(await failure(`doctor ${a}/10.1.0.1 10.1.0.2`)).toMatch(new RegExp(`return address: .* means ${rival.id}`));
  });

  it("finds what is missing from an endpoint's wiring", async () => {
    const { socket, endpoint } = await fixture.place();
    expect(await verbway(`doctor ${endpoint.id}`)).toContain('has its socket and sysfs tree');
    rmSync(join(socket, '../sys'), { recursive: true });
    expect(await failure(`doctor ${endpoint.id}`)).toContain('its sysfs tree is missing');
  });
});

it('verbway drain refuses new runs and waits for the last client', async () => {
  const device = await fixture.open();
  try {
    const drain = start('drain');
    await drain.printed(/\d+ still connected/);
    expect((await fixture.router.request('GET', '/readyz')).status).toBe(503);
    expect(await verbway('status')).toMatch(new RegExp(`${VERSION} +soft +file .* draining`));
    expect((await start('run -- true').finished()).stderr).toContain('the router is draining');
    expect(await failure('drain --timeout 0')).toMatch(/still connected after 0/);
    expect(drain.status).toBeUndefined();
    device.close();
    expect(await drain.succeeded()).toContain('drained');
  } finally {
    await verbway('drain --cancel');
  }
  expect(await json('status --all')).toMatchObject([{ version: VERSION, status: { draining: false } }]);
});

it('verbway top turns totals into rates, busiest first', () => {
  const reading = (uptimeSeconds: number, ...posted: number[]) => {
    const idle = { operationsPosted: 0, bytesReceived: 0, datagramsDropped: 0, retransmissions: 0, errors: {} };
    const tenants = posted.map((bytesPosted, index) => {
      return { name: `t${index}`, qps: 1, totals: { ...idle, bytesPosted, throttledSeconds: uptimeSeconds / 2 } };
    });
    const threads = [{ busySeconds: uptimeSeconds / 4, cpuSeconds: 0 }];
    return { uptimeSeconds, threads, tenants, endpoints: [], connections: [] };
  };
  expect(compareReadings(reading(10, 900, 0), reading(12, 1000, 600))).toMatchObject({
    engineLoad: [0.25],
    tenants: [
      { name: 't1', postedBytesPerSecond: 300, throttled: 0.5 },
      { name: 't0', postedBytesPerSecond: 50 },
    ],
  });
});

it('prints control characters as text', () => expect(printable('a\x1b[2J\n')).toBe('a\\u{1b}[2J\\u{a}'));
