import { readFileSync } from 'node:fs';
import { Agent, request } from 'node:http';
import { join } from 'node:path';
import { LIMITS } from '../../../src/common/limits.js';
import { Router } from '../../support/index.js';
import { figuresOf, probe, type Row, type Suite } from '../row.js';

const REPEATS = 40;
const ipOf = (index: number) => `10.${index >> 16}.${(index >> 8) & 255}.${index & 255}`;

/** Reads an answer without parsing it, so that this process keeps up. */
function caller({ runDir }: Router) {
  const agent = new Agent({ keepAlive: true });
  return (method: string, path: string, body?: string) =>
    new Promise<void>((resolve, reject) => {
      const headers = body ? { 'content-type': 'application/json' } : {};
      request({ socketPath: join(runDir, 'api.sock'), agent, method, path, headers }, (reply) =>
        reply
          .resume()
          .on('end', () => (reply.statusCode < 300 ? resolve() : reject(new Error(`${path}: ${reply.statusCode}`)))),
      )
        .on('error', reject)
        .end(body);
    });
}

/** One place is left in each table. */
async function fill(router: Router, tenants: number, endpoints: number) {
  await router.api('POST', '/v1/state', {
    format: 1,
    host: 'elsewhere',
    tenants: Array.from({ length: tenants - 1 }, (_, index) => ({ name: `t${index}`, qos: { rateLimit: '1Gbps' } })),
    endpoints: Array.from({ length: endpoints - 1 }, (_, index) => ({
      name: `e${index}`,
      tenant: `t${index % (tenants - 1)}`,
      addresses: [ipOf(index + 1)],
    })),
  });
  return router;
}

export default (async (scope) => {
  const few = await fill(await Router.start(scope), 10, 10);
  const full = await fill(await Router.start(scope), LIMITS.tenants, LIMITS.endpoints);

  const lives = {
    tenant: async (router: Router) => {
      await router.api('PUT', '/v1/tenants/one', {});
      return '/v1/tenants/one';
    },
    endpoint: async (router: Router) => {
      await router.api('PUT', '/v1/endpoints/one', { tenant: 't0', addresses: ['10.9.0.1'] });
      return '/v1/endpoints/one';
    },
    attachment: async (router: Router) => {
      const endpoint = { tenant: 't0', addresses: ['10.9.0.1'] };
      return `/v1/attachments/${(await router.api('POST', '/v1/attachments', { endpoint, shareKey: 'key' })).id}`;
    },
  };
  const cpuMs = ({ program }: Router) =>
    Number(readFileSync(`/proc/${program.pid}/schedstat`, 'utf8').split(' ')[0]) / 1e6;
  const costs = (router: Router, create: (router: Router) => Promise<string>) =>
    figuresOf(async () => {
      const spent = { create: 0, delete: 0 };
      for (let count = 0; count < REPEATS; count++) {
        const before = cpuMs(router);
        const path = await create(router);
        const between = cpuMs(router);
        await router.api('DELETE', path);
        spent.create += (between - before) / REPEATS;
        spent.delete += (cpuMs(router) - between) / REPEATS;
      }
      return spent;
    });
  const changes = Object.entries(lives).flatMap(([kind, create]) => {
    const [many, ten] = [costs(full, create), costs(few, create)];
    return (['create', 'delete'] as const).map((step) => ({
      probe: many(step, `${step} one ${kind}`, 'ms of CPU'),
      baseline: ten(step, 'among ten', 'ms of CPU'),
    }));
  });

  const call = caller(full);
  /** The longest that a probe waits beside the work. */
  const holds = (name: string, work: () => Promise<unknown>): Row[] => {
    const figure = figuresOf(async () => {
      let [hold, took] = [0, 0];
      const started = performance.now();
      const done = work().finally(() => {
        took = performance.now() - started;
      });
      while (took === 0) {
        const asked = performance.now();
        await call('GET', '/healthz');
        hold = Math.max(hold, performance.now() - asked);
      }
      await done;
      return { hold, took };
    });
    return [{ probe: figure('took', name, 'ms') }, { probe: figure('hold', `${name}: holds the event loop`, 'ms') }];
  };
  const { paths } = await full.api('GET', '/openapi.json');
  const reads = Object.keys(paths)
    .filter((path) => paths[path].get && !path.startsWith('/v1/attachments/'))
    .map((path) => path.replace('{name}', 't0').replace('{id}', 'e0').replace('{ip}', ipOf(1)))
    .map((path) => path.replace('reachability', `reachability?from=${ipOf(1)}&to=${ipOf(2)}`));
  const state = JSON.stringify(await full.api('GET', '/v1/state'));
  const commands = [
    'status --all',
    'tenant list',
    'endpoint list --all',
    'top --all --interval 50ms',
    'doctor',
    'state export -',
  ];
  return [
    ...changes,
    ...reads.flatMap((path) => holds(`GET ${path}`, () => call('GET', path))),
    ...holds('POST /v1/state', () => call('POST', '/v1/state', state)),
    ...commands.map((line) => ({
      probe: probe(`verbway ${line}`, 'ms', async () => {
        const started = performance.now();
        await full.cli(line.split(' ')).finished();
        return performance.now() - started;
      }),
    })),
  ];
}) satisfies Suite;
