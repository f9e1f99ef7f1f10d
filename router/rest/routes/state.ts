import { Type } from 'typebox';
import { Name, Strict } from '../../../src/common/schemas.js';
import { SerialQueue } from '../../../src/common/serial-queue.js';
import { ImportOutcome, MAX_STATE_BYTES, MissingTenantView, SavedState } from '../../../src/common/state-schemas.js';
import { validateInSlices } from '../../../src/common/validate.js';
import { exportState } from '../../registry/state-export.js';
import { StateImport } from '../../registry/state-import.js';
import { maySee } from '../http/access.js';
import { type App, type RestParts, validatorOf } from '../http/app.js';

const Switch = Type.Optional(Type.Enum(['true', 'false']));

export function addStateRoutes(app: App, { registry, store, config }: RestParts): void {
  const imports = new SerialQueue();

  app.get(
    '/v1/state',
    { schema: { summary: "Export the tenants and this router's lasting endpoints", response: { 200: SavedState } } },
    async () => {
      await store.refresh();
      return exportState(registry, { store, config });
    },
  );

  app.post(
    '/v1/state',
    {
      bodyLimit: MAX_STATE_BYTES,
      config: { hasLongBody: true },
      // The handler checks the body, in slices.
      validatorCompiler: ({ schema, httpPart }) => validatorOf(httpPart === 'body' ? Type.Unknown() : schema, httpPart),
      schema: {
        summary: 'Import tenants and endpoints, after checking all of them',
        querystring: Strict({ dryRun: Switch, replace: Switch }),
        body: SavedState,
        response: { 200: Type.Array(ImportOutcome) },
      },
    },
    ({ body, query }) =>
      imports.run(async () => {
        await validateInSlices(SavedState, body);
        await store.refresh();
        const checked = new StateImport(registry, { store, config }, query.replace === 'true');
        await checked.check(body);
        if (query.dryRun !== 'true') await checked.apply();
        return checked.outcomes;
      }),
  );

  app.get(
    '/v1/missing-tenants',
    {
      config: { access: 'tenant' },
      schema: {
        summary: 'Tenants that this router has known and cannot get from its store',
        response: { 200: Type.Array(MissingTenantView) },
      },
    },
    async (request) => {
      await store.refresh();
      return registry.missingTenants().filter(({ name }) => maySee(request, name));
    },
  );

  app.delete(
    '/v1/missing-tenants/:name',
    {
      schema: {
        summary: 'Forget a missing tenant, and delete its suspended endpoints',
        params: Strict({ name: Name }),
        response: { 204: Type.Null() },
      },
    },
    async ({ params }, reply) => {
      await store.refresh();
      await registry.forgetTenant(params.name);
      return reply.code(204).send(null);
    },
  );
}
