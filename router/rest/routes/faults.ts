import { Type } from 'typebox';
import { VerbwayError } from '../../../src/common/errors.js';
import { mergePatch, PatchOf } from '../../../src/common/merge-patch.js';
import { Faults } from '../../../src/common/report-schemas.js';
import { Strict } from '../../../src/common/schemas.js';
import type { EndpointFaults } from '../../engine/tenants.js';
import { visibleEndpoint } from '../http/access.js';
import type { App, RestParts } from '../http/app.js';
import { EndpointParams as params } from './endpoints.js';

const NO_FAULTS: EndpointFaults = { portDown: false, delayMicroseconds: 0, datagramLoss: 0 };

const QpNumber = Type.String({
  pattern: '^(\\d{1,8}|0x[0-9a-fA-F]{1,6})$',
  'x-expected': 'a QP number, such as 17 or 0x000011',
});

export function addFaultRoutes(app: App, { registry, control }: RestParts): void {
  const response = { 200: Faults };

  async function inject(endpointId: string, faults: Faults): Promise<EndpointFaults> {
    await control.setFaults(registry.requireEndpoint(endpointId), { ...NO_FAULTS, ...faults });
    return control.faults(endpointId);
  }

  app.get(
    '/v1/endpoints/:id/faults',
    { config: { access: 'tenant' }, schema: { summary: "Read an endpoint's injected faults", params, response } },
    async (request) => control.faults(visibleEndpoint(request, registry).id),
  );

  app.put(
    '/v1/endpoints/:id/faults',
    { schema: { summary: "Replace an endpoint's injected faults", params, body: Faults, response } },
    async (request) => inject(visibleEndpoint(request, registry).id, request.body),
  );

  app.patch(
    '/v1/endpoints/:id/faults',
    { schema: { summary: 'Change some injected faults and keep the others', params, body: PatchOf(Faults), response } },
    async (request) => {
      const { id } = visibleEndpoint(request, registry);
      return inject(id, mergePatch(control.faults(id), request.body));
    },
  );

  app.post(
    '/v1/endpoints/:id/qps/:qpNum/error',
    {
      schema: {
        summary: 'Put a queue pair into the error state',
        params: Strict({ ...params.properties, qpNum: QpNumber }),
        response: { 204: Type.Null() },
      },
    },
    async (request, reply) => {
      const { id } = visibleEndpoint(request, registry);
      const { qpNum } = request.params;
      if (await control.failQp(id, Number(qpNum))) return reply.code(204).send(null);
      throw new VerbwayError('not-found', `endpoint ${id} has no QP ${qpNum}: "verbway endpoint qps ${id}" lists them`);
    },
  );
}
