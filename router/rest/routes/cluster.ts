import type { FastifyRequest } from 'fastify';
import { type TObject, Type } from 'typebox';
import { FailuresView, type OfHost } from '../../../src/common/report-schemas.js';
import { Name, Strict } from '../../../src/common/schemas.js';
import type { ClusterView } from '../../monitoring/cluster-views.js';
import type { Selection } from '../../monitoring/failures.js';
import { requireSight } from '../http/access.js';
import type { App, RestParts } from '../http/app.js';

const config = { access: 'tenant' } as const;
const ByTenant = Strict({ tenant: Type.Optional(Name) });
const ByEndpoint = Strict({
  ...ByTenant.properties,
  endpoint: Type.Optional(
    Type.String({ minLength: 1, maxLength: 317, description: 'An id, a name, an address, a pod or a container' }),
  ),
});

function selectionOf(request: FastifyRequest, wanted: Selection): Selection {
  if (wanted.tenant !== undefined) requireSight(request, wanted.tenant);
  return { ...wanted, tenant: wanted.tenant ?? request.caller.tenant };
}

function responseOf({ schema }: { schema: TObject }): { 200: unknown } {
  const OfHost = Strict({ host: Type.String(), view: Type.Optional(schema), error: Type.Optional(Type.String()) });
  return { 200: Type.Array(OfHost) };
}

/** The cause of a router's silence is the operator's business. */
async function askAll(view: ClusterView<TObject>, request: FastifyRequest, wanted: Selection): Promise<unknown> {
  const hosts: OfHost<unknown>[] = await view.ofAllHosts(selectionOf(request, wanted));
  if (request.caller.tenant === undefined) return hosts;
  return hosts.map((part) => (part.error === undefined ? part : { host: part.host, error: 'it does not answer' }));
}

export function addClusterRoutes(app: App, { views, registry, store }: RestParts): void {
  const lists = [
    ['endpoints', "Every router's endpoints", ByTenant],
    ['traffic', "Every router's running totals and connections", ByTenant],
    ['failures', 'What has gone wrong for endpoints, on every router', ByEndpoint],
  ] as const;
  for (const [name, summary, querystring] of lists) {
    const view = views[name] as unknown as ClusterView<TObject>;
    app.get(
      `/v1/cluster/${name}`,
      { config, schema: { summary, querystring, response: responseOf(view) } },
      (request) => askAll(view, request, request.query),
    );
  }

  app.get(
    '/v1/cluster/tenants/:name/usage',
    {
      config,
      schema: {
        summary: "A tenant's objects on every router, and its quota",
        params: Strict({ name: Name }),
        response: responseOf(views.usage),
      },
    },
    async (request) => {
      const tenant = request.params.name;
      requireSight(request, tenant);
      await store.refresh({ tenant });
      registry.tenants.require(tenant);
      return askAll(views.usage as unknown as ClusterView<TObject>, request, { tenant });
    },
  );

  app.get(
    '/v1/failures',
    {
      config,
      schema: {
        summary: "What has gone wrong for this router's endpoints, those that have ended too",
        querystring: ByEndpoint,
        response: { 200: FailuresView },
      },
    },
    (request) => views.failures.local(selectionOf(request, request.query)),
  );
}
