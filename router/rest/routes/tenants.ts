import type { FastifyReply, FastifyRequest } from 'fastify';
import { Type } from 'typebox';
import { canonicalIp } from '../../../src/common/addresses.js';
import { hasCode, invalidField, VerbwayError } from '../../../src/common/errors.js';
import { mergePatch, PatchOf } from '../../../src/common/merge-patch.js';
import { UsageView } from '../../../src/common/report-schemas.js';
import {
  AddressView,
  IpAddress,
  Name,
  Qos,
  Strict,
  TenantHostView,
  TenantSpec,
  TenantView,
} from '../../../src/common/schemas.js';
import { SerialQueue } from '../../../src/common/serial-queue.js';
import { mapInSlices } from '../../../src/common/slices.js';
import { validate } from '../../../src/common/validate.js';
import { hostsOfTenant } from '../../monitoring/tenant-hosts.js';
import type { Tenant } from '../../registry/registry.js';
import type { PublishedAddress } from '../../store/store.js';
import { maySee, requireSight } from '../http/access.js';
import type { App, RestParts } from '../http/app.js';
import { checkConditions, etagOf, isConditional } from '../http/conditions.js';

const MAX_WRITE_ATTEMPTS = 16;

const params = Strict({ name: Name });
const config = { access: 'tenant' } as const;
/** `name` is allowed so that what GET gave can be PUT back. */
const TenantBody = Strict({ name: Type.Optional(Name), ...TenantSpec.properties });

type TenantRequest = FastifyRequest & { params: { name: string } };

function viewOf({ name, spec }: Tenant): TenantView {
  return { name, ...spec };
}

/** A pod's labels are not for other tenants to see. */
function addressViewOf({ pod: _pod, ...address }: PublishedAddress): AddressView {
  return address;
}

export function addTenantRoutes(app: App, parts: RestParts): void {
  const { registry, store, control } = parts;
  const writes = new SerialQueue();

  /** A tenant's own token makes the store read that tenant and no more. */
  function refreshFor({ caller: { tenant } }: FastifyRequest): Promise<void> {
    return store.refresh(tenant === undefined ? undefined : { tenant });
  }

  /** Up to date with writes through other routers. */
  async function readTenant(request: TenantRequest): Promise<Tenant> {
    requireSight(request, request.params.name);
    await refreshFor(request);
    return registry.tenants.require(request.params.name);
  }

  async function readTagged(request: TenantRequest, reply: FastifyReply): Promise<Tenant> {
    const tenant = await readTenant(request);
    void reply.header('etag', etagOf(tenant.revision));
    return tenant;
  }

  /** Calls `commit` with the revision that it must replace, again if another router's write gets in between. */
  function change<Result>(request: TenantRequest, commit: (revision?: string) => Promise<Result>): Promise<Result> {
    const { name } = request.params;
    return writes.run(async () => {
      for (let attempt = 1; ; attempt++) {
        await store.refresh();
        const revision = store.tenants().get(name)?.revision;
        checkConditions(request, `tenant ${name}`, revision);
        try {
          return await commit(revision);
        } catch (error) {
          const final = isConditional(request) || attempt === MAX_WRITE_ATTEMPTS;
          if (final || !hasCode(error, 'precondition-failed')) throw error;
        }
      }
    });
  }

  /** Stores what `edit` makes of the stored spec, which is undefined for a new tenant. */
  function write(request: TenantRequest, reply: FastifyReply, edit: (stored?: object) => unknown): Promise<Tenant> {
    const { name } = request.params;
    return change(request, async (revision) => {
      const { name: named = name, ...spec } = validate(TenantBody, await edit(store.tenants().get(name)?.spec));
      if (named !== name) throw invalidField('name', `must be ${name}, as in the path`);
      const tenant = await registry.tenants.put(name, spec, revision ?? null);
      void reply.code(revision === undefined ? 201 : 200).header('etag', etagOf(tenant.revision));
      return tenant;
    });
  }

  async function writeQos(
    request: TenantRequest,
    reply: FastifyReply,
    edit: (stored: object) => unknown,
  ): Promise<Qos> {
    const existing = (stored?: object): object => stored ?? registry.tenants.require(request.params.name).spec;
    return (await write(request, reply, (stored) => edit(existing(stored)))).spec.qos ?? {};
  }

  app.get(
    '/v1/tenants',
    { config, schema: { summary: 'List the tenants', response: { 200: Type.Array(TenantView) } } },
    async (request) => {
      await refreshFor(request);
      const tenants = registry.tenants.list();
      return mapInSlices(
        tenants.filter(({ name }) => maySee(request, name)),
        viewOf,
      );
    },
  );

  app.get(
    '/v1/tenants/:name',
    { config, schema: { summary: 'Read a tenant', params, response: { 200: TenantView } } },
    async (request, reply) => viewOf(await readTagged(request, reply)),
  );

  app.put(
    '/v1/tenants/:name',
    {
      schema: {
        summary: 'Create or replace a tenant',
        params,
        body: TenantBody,
        response: { 200: TenantView, 201: TenantView },
      },
    },
    async (request, reply) => viewOf(await write(request, reply, () => request.body)),
  );

  app.patch(
    '/v1/tenants/:name',
    {
      schema: {
        summary: 'Create a tenant, or change some of its settings and keep the others (JSON Merge Patch)',
        params,
        body: PatchOf(TenantBody),
        response: { 200: TenantView, 201: TenantView },
      },
    },
    async (request, reply) => {
      const patched = async (stored?: object): Promise<unknown> =>
        mergePatch(
          stored === undefined ? await registry.tenants.initialSpec(request.params.name) : stored,
          request.body,
        );
      return viewOf(await write(request, reply, patched));
    },
  );

  app.delete(
    '/v1/tenants/:name',
    { schema: { summary: 'Delete a tenant and its endpoints', params, response: { 204: Type.Null() } } },
    async (request, reply) => {
      const { name } = request.params;
      const deleted = await change(request, (revision) => registry.deleteTenant(name, revision));
      if (!deleted) throw new VerbwayError('not-found', `there is no tenant "${name}"`);
      return reply.code(204).send(null);
    },
  );

  app.get(
    '/v1/tenants/:name/qos',
    { config, schema: { summary: "Read a tenant's QoS", params, response: { 200: Qos } } },
    async (request, reply) => (await readTagged(request, reply)).spec.qos ?? {},
  );

  app.put(
    '/v1/tenants/:name/qos',
    { schema: { summary: "Replace a tenant's QoS", params, body: Qos, response: { 200: Qos } } },
    (request, reply) => writeQos(request, reply, (stored) => ({ ...stored, qos: request.body })),
  );

  app.patch(
    '/v1/tenants/:name/qos',
    { schema: { summary: "Change some of a tenant's QoS", params, body: PatchOf(Qos), response: { 200: Qos } } },
    (request, reply) => writeQos(request, reply, (stored) => mergePatch(stored, { qos: request.body })),
  );

  app.get(
    '/v1/tenants/:name/usage',
    { config, schema: { summary: 'Objects in use on this host, and the quota', params, response: { 200: UsageView } } },
    async (request) => {
      const { name } = await readTenant(request);
      return { used: control.usage(name), limits: control.limits(name) };
    },
  );

  app.get(
    '/v1/tenants/:name/hosts',
    {
      schema: {
        summary: 'Ask every host what the tenant has there',
        params,
        response: { 200: Type.Array(TenantHostView) },
      },
    },
    async (request) => hostsOfTenant(parts, (await readTenant(request)).name),
  );

  app.get(
    '/v1/tenants/:name/addresses',
    {
      config,
      schema: { summary: "List a tenant's addresses on all hosts", params, response: { 200: Type.Array(AddressView) } },
    },
    async (request) => {
      const { name } = await readTenant(request);
      return Array.from(store.addresses(name), addressViewOf);
    },
  );

  app.get(
    '/v1/tenants/:name/addresses/:ip',
    {
      config,
      schema: {
        summary: 'Resolve an address as the tenant would',
        params: Strict({ name: Name, ip: IpAddress }),
        response: { 200: AddressView },
      },
    },
    async (request) => {
      const ip = canonicalIp(request.params.ip, 'ip');
      const { name } = await readTenant(request);
      const candidates = registry.resolver.candidates(name, ip);
      const [address] = candidates;
      if (!address) throw new VerbwayError('not-found', `no endpoint has ${ip} in tenant ${name} or its peers`);
      if (candidates.length === 1) return addressViewOf(address);
      const owners = candidates.map(({ tenant }) => tenant).join(' and ');
      throw new VerbwayError('conflict', `${ip} is ambiguous: the peers ${owners} use it`);
    },
  );
}
