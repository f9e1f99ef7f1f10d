/** The log of changes, and of calls that were denied. */
import type { FastifyInstance, FastifyRequest } from 'fastify';
import type { Logger } from 'pino';
import { hasCode } from '../../../src/common/errors.js';
import { LineBudget } from '../../../src/common/line-budget.js';
import { workloadOf } from '../../../src/common/workload.js';
import type { Attachment, Endpoint, Registry } from '../../registry/registry.js';
import { onlyReads } from './access.js';

const LONGEST_PATH = 256;

/** An attachment's id names a directory that other users must not find, so the log has its endpoint instead. */
function callOf(request: FastifyRequest): object {
  const { config, url } = request.routeOptions;
  const path = config.access === 'owner' ? url : request.url.slice(0, LONGEST_PATH);
  return { by: request.caller?.name, from: request.ip, method: request.method, path };
}

function fieldsOf(endpoint: Endpoint | undefined): object | undefined {
  return endpoint && { endpoint: endpoint.id, tenant: endpoint.tenant, workload: workloadOf(endpoint) };
}

export function logCalls(app: FastifyInstance, registry: Registry, log: Logger): void {
  const concerned = new WeakMap<FastifyRequest, Endpoint | undefined>();
  /** A flood from callers with no token must not hide what one with a token tries. */
  const denials = { unauthenticated: new LineBudget(), forbidden: new LineBudget() };
  const isLogged = (request: FastifyRequest): boolean => !onlyReads(request) && !request.routeOptions.config.unlogged;

  // A deleted object is known only before the handler, and a new one only after it.
  app.addHook('preHandler', async (request) => {
    const { id } = request.params as { id?: string };
    if (id === undefined || !isLogged(request)) return;
    concerned.set(request, registry.attachment(id)?.endpoint ?? registry.findKeptEndpoint(id));
  });
  app.addHook('preSerialization', async (request, _reply, payload) => {
    const { id = '', endpoint } = (payload ?? {}) as Partial<Attachment>;
    const made = isLogged(request) && (endpoint ?? registry.endpoint(id));
    if (made) concerned.set(request, made);
    return payload;
  });

  app.addHook('onSend', async (request, reply) => {
    if (!isLogged(request) || reply.statusCode >= 300) return;
    const body = request.routeOptions.config.hasLongBody ? undefined : request.body;
    log.info({ ...callOf(request), body, ...fieldsOf(concerned.get(request)) }, 'changed');
  });

  app.addHook('onError', async (request, _reply, error) => {
    const code = (['unauthenticated', 'forbidden'] as const).find((one) => hasCode(error, one));
    const line = code && denials[code].take(performance.now());
    if (line) log.warn({ ...callOf(request), reason: error.message, ...line }, 'denied');
  });
}
