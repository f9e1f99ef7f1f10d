import { Readable } from 'node:stream';
import { Type } from 'typebox';
import { VerbwayError } from '../../../src/common/errors.js';
import { DrainView, Finding, HostView, StatusView, TrafficView } from '../../../src/common/report-schemas.js';
import { Strict } from '../../../src/common/schemas.js';
import { inPieces } from '../../../src/common/slices.js';
import { checkEndpoint, checkRouter, checkTenant } from '../../monitoring/checks.js';
import { checkReachability } from '../../monitoring/reachability.js';
import { askAllHosts, statusWithPeers } from '../../monitoring/status.js';
import { checkStoredState } from '../../monitoring/stored-state.js';
import { visibleEndpoint } from '../http/access.js';
import type { App, RestParts } from '../http/app.js';
import { EndpointParams } from './endpoints.js';

const PROMETHEUS_TEXT = 'text/plain; version=0.0.4; charset=utf-8';

const Probe = Strict({ status: Type.Literal('ok') });
const Findings = Type.Array(Finding);
const Reference = Type.String({ minLength: 1, maxLength: 128, description: 'An endpoint id or name, IP or TENANT/IP' });

function addProbes(app: App, { control, store }: RestParts): void {
  const config = { access: 'public' } as const;
  const response = { 200: Probe };

  app.get('/healthz', { config, schema: { summary: 'The router is alive', response } }, async () => ({
    status: 'ok' as const,
  }));

  app.get('/readyz', { config, schema: { summary: 'A new container could use the device', response } }, async () => {
    if (control.isDraining()) throw new VerbwayError('draining', 'the router is draining');
    if (!store.health().reachable) throw new VerbwayError('unavailable', `the ${store.kind} store does not answer`);
    return { status: 'ok' as const };
  });
}

function addReports(app: App, parts: RestParts): void {
  const { meter } = parts;
  const config = { access: 'tenant' } as const;

  app.get('/metrics', { config, schema: { summary: 'Prometheus metrics' } }, async (request, reply) => {
    const { renderMetrics } = await import('../../monitoring/metrics.js');
    const page = await renderMetrics(parts, meter, request.caller.tenant);
    return reply.type(PROMETHEUS_TEXT).send(Readable.from(inPieces(page), { objectMode: false }));
  });

  app.get('/v1/status', { schema: { summary: 'This router', response: { 200: StatusView } } }, () =>
    statusWithPeers(parts),
  );

  app.get('/v1/hosts', { schema: { summary: 'Every router', response: { 200: Type.Array(HostView) } } }, () =>
    askAllHosts(parts),
  );

  app.get(
    '/v1/traffic',
    { config, schema: { summary: 'Running totals and connections on this host', response: { 200: TrafficView } } },
    ({ caller }) => meter.view(caller.tenant),
  );
}

function addChecks(app: App, parts: RestParts): void {
  const response = { 200: Findings };

  const config = { access: 'tenant' } as const;

  app.get(
    '/v1/checks',
    { config, schema: { summary: "Check the router, store, peers and tenants, or a token's own tenant", response } },
    async ({ caller: { tenant } }) =>
      tenant === undefined
        ? [...(await checkRouter(parts)), ...checkStoredState(parts.registry)]
        : checkTenant(parts, tenant),
  );

  app.post(
    '/v1/checks/nic',
    {
      schema: {
        summary: "Send checked traffic through the host's RDMA devices, to themselves and to another router",
        body: Strict({ host: Type.Optional(Type.String({ minLength: 1, maxLength: 256 })) }),
        response,
      },
    },
    ({ body }) => {
      if (!parts.nicDoctor)
        throw new VerbwayError('conflict', 'this router uses no NIC; start it with --backend verbs');
      return parts.nicDoctor.examine(body.host);
    },
  );

  app.get(
    '/v1/endpoints/:id/checks',
    { config, schema: { summary: "Check an endpoint's addresses and wiring", params: EndpointParams, response } },
    async (request) => checkEndpoint(parts, visibleEndpoint(request, parts.registry)),
  );

  app.get(
    '/v1/reachability',
    {
      config,
      schema: {
        summary: 'Check whether one endpoint can reach another',
        querystring: Strict({ from: Reference, to: Reference }),
        response,
      },
    },
    ({ query, caller }) => checkReachability(parts, query.from, query.to, caller.tenant),
  );
}

function addDraining(app: App, { control }: RestParts): void {
  const response = { 200: DrainView };
  const view = (): DrainView => ({
    draining: control.isDraining(),
    clients: control.clientCount(),
    atRisk: control.atRiskCount(),
  });

  app.get('/v1/drain', { schema: { summary: 'Whether the router is draining', response } }, async () => view());

  app.put(
    '/v1/drain',
    { schema: { summary: 'Start or stop refusing new clients', body: Strict({ draining: Type.Boolean() }), response } },
    async ({ body }) => {
      control.setDraining(body.draining);
      return view();
    },
  );

  app.post(
    '/v1/restart',
    { schema: { summary: 'Hand over to a new run of what is installed now' } },
    async (_, reply) => {
      await control.restart();
      return reply.code(202).send();
    },
  );
}

export function addRouterRoutes(app: App, parts: RestParts): void {
  addProbes(app, parts);
  addReports(app, parts);
  addChecks(app, parts);
  addDraining(app, parts);
}
