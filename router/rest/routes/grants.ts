import { Type } from 'typebox';
import { integer } from '../../../src/common/config-values.js';
import { Grant, LAST_ID } from '../../../src/common/grant-schemas.js';
import { Name, Strict } from '../../../src/common/schemas.js';
import type { App, RestParts } from '../http/app.js';

const params = Strict({ tenant: Name, kind: Type.Enum(['users', 'groups']), id: Type.String({ maxLength: 10 }) });
const response = { 204: Type.Null() };
const PATH = '/v1/grants/:tenant/:kind/:id';

const readId = (id: string): number => integer(0, LAST_ID)(id, 'id');

export function addGrantRoutes(app: App, { grants, registry }: RestParts): void {
  app.get(
    '/v1/grants',
    { schema: { summary: "Which of this host's users may use which tenant", response: { 200: Type.Array(Grant) } } },
    async () => grants.list(),
  );

  app.put(
    PATH,
    { schema: { summary: 'Let a user or group use a tenant', params, response } },
    async (request, reply) => {
      const { tenant, kind, id } = request.params;
      registry.tenants.require(tenant, 'tenant');
      await grants.add(tenant, kind, readId(id));
      return reply.code(204).send(null);
    },
  );

  app.delete(
    PATH,
    { schema: { summary: 'Withdraw that, and cut off the containers that relied on it', params, response } },
    async (request, reply) => {
      const { tenant, kind, id } = request.params;
      await grants.remove(tenant, kind, readId(id));
      return reply.code(204).send(null);
    },
  );
}
