import type { Server } from 'node:http';
import type { TypeBoxTypeProvider } from '@fastify/type-provider-typebox';
import Fastify, {
  type FastifyBaseLogger,
  type FastifyInstance,
  type FastifyRequest,
  type FastifyServerOptions,
  type RawReplyDefaultExpression,
  type RawRequestDefaultExpression,
} from 'fastify';
import type { TSchema } from 'typebox';
import { invalidField, messageOf, quote, VerbwayError } from '../../../src/common/errors.js';
import { LIMITS } from '../../../src/common/limits.js';
import { validate } from '../../../src/common/validate.js';
import type { Captures } from '../../capture/captures.js';
import type { ObservedParts } from '../../monitoring/parts.js';
import type { TrafficMeter } from '../../monitoring/traffic.js';
import type { Views } from '../../monitoring/views.js';
import { type Authenticator, authorize } from './access.js';
import { logCalls } from './call-log.js';
import type { GrantTable } from './grant-table.js';
import { serialize } from './json.js';
import { explainError, sendProblem } from './problems.js';

export type App = FastifyInstance<
  Server,
  RawRequestDefaultExpression,
  RawReplyDefaultExpression,
  FastifyBaseLogger,
  TypeBoxTypeProvider
>;

export interface RestParts extends ObservedParts {
  meter: TrafficMeter;
  views: Views;
  captures: Pick<Captures, 'start' | 'stop'>;
  grants: GrantTable;
}

const REQUEST_TIMEOUT_MS = 30_000;

type Compilers = NonNullable<FastifyServerOptions['schemaController']>['compilersFactory'];

export function validatorOf(
  schema: unknown,
  httpPart = 'body',
): (value: unknown) => { value?: unknown; error?: Error } {
  return (value) => {
    try {
      return { value: validate(schema as TSchema, value, httpPart) };
    } catch (error) {
      return { error: error as Error };
    }
  };
}

/** Fastify's own validator coerces types and drops unknown keys, and its compilers slow the router's start. */
const COMPILERS = {
  buildValidator:
    () =>
    ({ schema, httpPart }: { schema: TSchema; httpPart: string }) =>
      validatorOf(schema, httpPart),
  buildSerializer: () => () => serialize,
} as unknown as Compilers;

async function parseJson(_request: unknown, body: Buffer): Promise<unknown> {
  try {
    return body.length === 0 ? undefined : JSON.parse(new TextDecoder().decode(body));
  } catch (error) {
    throw invalidField('body', `is not JSON: ${messageOf(error)}`);
  }
}

/** With PUT, a patch would wipe all that it leaves out. */
async function parseMergePatch(request: FastifyRequest, body: Buffer): Promise<unknown> {
  if (request.method === 'PATCH') return parseJson(request, body);
  throw new VerbwayError('unsupported-media-type', `send a merge patch with PATCH, not ${request.method}`);
}

/** A server with validation, access control, problem documents and the log of changes, but no routes. */
export function createApp(
  { log, registry }: RestParts,
  authenticate: Authenticator,
  options: FastifyServerOptions = {},
): App {
  const app = Fastify({
    bodyLimit: LIMITS.requestBytes,
    requestTimeout: REQUEST_TIMEOUT_MS,
    forceCloseConnections: true,
    return503OnClosing: false,
    routerOptions: { ignoreTrailingSlash: true, maxParamLength: 1024 },
    schemaController: { compilersFactory: COMPILERS },
    frameworkErrors: (error, _request, reply) => sendProblem(reply, invalidField('path', error.message.slice(0, 200))),
    ...options,
  }).withTypeProvider<TypeBoxTypeProvider>();

  app.removeAllContentTypeParsers();
  app.addContentTypeParser('application/json', { parseAs: 'buffer' }, parseJson);
  app.addContentTypeParser('application/merge-patch+json', { parseAs: 'buffer' }, parseMergePatch);
  app.decorateRequest('caller');

  app.addHook('onRequest', async (request) => {
    if (request.routeOptions.config.access === 'public') return;
    request.caller = await authenticate(request);
    authorize(request);
  });

  logCalls(app as unknown as FastifyInstance, registry, log);

  app.setNotFoundHandler(async ({ method, url }) => {
    throw new VerbwayError('not-found', `there is no route ${method} ${quote(url)}: /openapi.json lists them`);
  });

  app.setErrorHandler((error, { method, routeOptions }, reply) => {
    const explained = explainError(error);
    if (!explained || explained.code === 'storage-failed') {
      log.error({ err: error, method, route: routeOptions.url }, 'a REST call failed');
    }
    sendProblem(reply, explained ?? new VerbwayError('internal', "the call failed: see the router's log"));
  });
  return app;
}
