import { createHash } from 'node:crypto';
import type { FastifyReply, FastifyRequest } from 'fastify';
import { Type } from 'typebox';
import { mergePatch, PatchOf } from '../../../src/common/merge-patch.js';
import { QpView, RefusalView } from '../../../src/common/report-schemas.js';
import { EndpointQos, EndpointSpec, EndpointView, Name, Strict } from '../../../src/common/schemas.js';
import { mapInSlices } from '../../../src/common/slices.js';
import { validate } from '../../../src/common/validate.js';
import type { Endpoint } from '../../registry/registry.js';
import { maySee, visibleEndpoint } from '../http/access.js';
import type { App, RestParts } from '../http/app.js';
import { checkConditions, etagOf } from '../http/conditions.js';

export const EndpointParams = Strict({ id: Name });

const params = EndpointParams;
const config = { access: 'tenant' } as const;

function revisionOf({ id, qos, labels }: Endpoint): string {
  return createHash('sha256')
    .update(JSON.stringify([id, qos, labels]))
    .digest('hex')
    .slice(0, 16);
}

function tagged(reply: FastifyReply, endpoint: Endpoint): Endpoint {
  void reply.header('etag', etagOf(revisionOf(endpoint)));
  return endpoint;
}

export function addEndpointRoutes(app: App, { registry, control, views }: RestParts): void {
  async function writeQos(
    request: FastifyRequest & { params: { id: string } },
    reply: FastifyReply,
    change: (present: EndpointQos) => unknown,
  ): Promise<EndpointQos> {
    const endpoint = visibleEndpoint(request, registry);
    await registry.limitEndpoint(endpoint, () => {
      checkConditions(request, `endpoint ${request.params.id}`, revisionOf(endpoint));
      return validate(EndpointQos, change(endpoint.qos));
    });
    return tagged(reply, endpoint).qos;
  }

  app.get(
    '/v1/endpoints',
    {
      config,
      schema: {
        summary: "List this router's endpoints",
        querystring: Strict({ tenant: Type.Optional(Name) }),
        response: { 200: Type.Array(EndpointView) },
      },
    },
    async (request) => registry.endpoints(request.query.tenant).filter(({ tenant }) => maySee(request, tenant)),
  );

  app.post(
    '/v1/endpoints',
    { schema: { summary: 'Create an endpoint with no name', body: EndpointSpec, response: { 201: EndpointView } } },
    async (request, reply) => {
      const endpoint = await registry.createEndpoint(request.body);
      void reply.code(201).header('location', `/v1/endpoints/${endpoint.id}`);
      return tagged(reply, endpoint);
    },
  );

  app.get(
    '/v1/endpoints/:id',
    { config, schema: { summary: 'Read an endpoint, by id or name', params, response: { 200: EndpointView } } },
    async (request, reply) => tagged(reply, visibleEndpoint(request, registry)),
  );

  app.put(
    '/v1/endpoints/:id',
    {
      schema: {
        summary: 'Create a named endpoint, or replace an endpoint',
        params,
        body: EndpointSpec,
        response: { 200: EndpointView, 201: EndpointView },
      },
    },
    async (request, reply) => {
      const { id } = request.params;
      const endpoint = await registry.putEndpoint(id, request.body, (present) => {
        checkConditions(request, `endpoint ${id}`, present && revisionOf(present));
        void reply.code(present ? 200 : 201);
      });
      return tagged(reply, endpoint);
    },
  );

  app.delete(
    '/v1/endpoints/:id',
    { schema: { summary: 'Delete an endpoint and cut its clients off', params, response: { 204: Type.Null() } } },
    async (request, reply) => {
      const endpoint = registry.findKeptEndpoint(request.params.id) ?? visibleEndpoint(request, registry);
      checkConditions(request, `endpoint ${request.params.id}`, revisionOf(endpoint));
      await registry.deleteEndpoint(endpoint);
      return reply.code(204).send(null);
    },
  );

  app.get(
    '/v1/endpoints/:id/qos',
    { config, schema: { summary: "Read an endpoint's own limits", params, response: { 200: EndpointQos } } },
    async (request, reply) => tagged(reply, visibleEndpoint(request, registry)).qos,
  );

  app.put(
    '/v1/endpoints/:id/qos',
    {
      schema: {
        summary: "Replace an endpoint's own limits",
        params,
        body: EndpointQos,
        response: { 200: EndpointQos },
      },
    },
    (request, reply) => writeQos(request, reply, () => request.body),
  );

  app.patch(
    '/v1/endpoints/:id/qos',
    {
      schema: {
        summary: "Change some of an endpoint's own limits (JSON Merge Patch)",
        params,
        body: PatchOf(EndpointQos),
        response: { 200: EndpointQos },
      },
    },
    (request, reply) => writeQos(request, reply, (present) => mergePatch(present, request.body)),
  );

  app.get(
    '/v1/endpoints/:id/qps',
    { config, schema: { summary: "List an endpoint's queue pairs", params, response: { 200: Type.Array(QpView) } } },
    async (request) => mapInSlices(control.qps(visibleEndpoint(request, registry).id), (qp) => qp),
  );

  app.get(
    '/v1/endpoints/:id/refusals',
    {
      config,
      schema: { summary: 'The latest refusals, newest first', params, response: { 200: Type.Array(RefusalView) } },
    },
    async (request) => {
      const { id } = request.params;
      const wanted = { endpoint: id, tenant: request.caller.tenant };
      const [ended] = registry.findEndpoint(id) ? [] : (await views.failures.local(wanted)).endpoints;
      return ended?.refusals ?? control.refusals(visibleEndpoint(request, registry).id);
    },
  );
}
