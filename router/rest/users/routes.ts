/** The calls of a CDI hook, for a user with a grant: the paths are REST's, and show only what is that user's. */
import type { FastifyRequest } from 'fastify';
import { Type } from 'typebox';
import { quote, VerbwayError } from '../../../src/common/errors.js';
import { LIMITS } from '../../../src/common/limits.js';
import {
  AttachmentRequest,
  Binding,
  type HostUser,
  InterfaceAddress,
  Name,
  Strict,
} from '../../../src/common/schemas.js';
import type { Attachment, Endpoint } from '../../registry/registry.js';
import type { App, RestParts } from '../http/app.js';
import type { UserConnection } from './socket.js';

const ATTACHMENTS_PER_USER = 256;

const params = Strict({ id: Type.String({ maxLength: 64 }) });
const Addresses = Strict({ addresses: Type.Array(InterfaceAddress, { maxItems: LIMITS.addressesPerEndpoint }) });
/** Keeps an attachment's id out of the log. */
const config = { access: 'owner' } as const;

export function userOf({ raw }: FastifyRequest): HostUser {
  return (raw.socket as unknown as UserConnection).user;
}

export function notGranted({ uid }: HostUser, tenant?: string): VerbwayError {
  const lack = tenant === undefined ? 'has no tenant' : `may not use tenant ${tenant}`;
  const cure = `the host's operator can run "verbway grant add ${tenant ?? 'TENANT'} --user ${uid}"`;
  return new VerbwayError('forbidden', `user ${uid} ${lack} on this router: ${cure}`);
}

export interface UserParts extends Pick<RestParts, 'registry' | 'control' | 'grants'> {
  /** Makes the directory that only this user can pass through. */
  makeRoomFor(uid: number): Promise<void>;
}

export function addUserRoutes(app: App, { registry, control, grants, makeRoomFor }: UserParts): App {
  const underWay = new Map<number, number>();
  const keyPrefix = ({ uid }: HostUser): string => `user:${uid}:`;
  const attachmentsOf = ({ uid }: HostUser): Attachment[] =>
    registry.attachments().filter(({ user }) => user?.uid === uid);
  const isOwn = (user: HostUser, { shareKey }: Endpoint): boolean => shareKey?.startsWith(keyPrefix(user)) ?? false;

  function requireGrant(user: HostUser, tenant: string): void {
    if (!grants.tenantsOf(user).includes(tenant)) throw notGranted(user, tenant);
  }

  function ownAttachment(user: HostUser, id: string): Attachment {
    const attachment = attachmentsOf(user).find((candidate) => candidate.id === id);
    if (attachment) return attachment;
    throw new VerbwayError('not-found', `user ${user.uid} has no attachment ${quote(id)}`);
  }

  /** Only the fields that are a container's to choose. */
  function narrow(user: HostUser, { endpointId, endpoint, shareKey }: Binding): Binding {
    if (endpointId !== undefined) {
      const found = registry.findEndpoint(endpointId);
      const isOffered = found && (found.persistent || isOwn(user, found));
      if (isOffered && grants.tenantsOf(user).includes(found.tenant)) return { endpointId: found.id };
      throw new VerbwayError('not-found', `no tenant of user ${user.uid} has an endpoint ${quote(endpointId)}`);
    }
    if (!endpoint) return {};
    const { tenant, addresses, deviceName, memory, labels } = endpoint;
    requireGrant(user, tenant);
    return {
      endpoint: { tenant, addresses, deviceName, memory, labels },
      shareKey: (keyPrefix(user) + (shareKey ?? '')).slice(0, 253),
    };
  }

  /** A grant may have gone while the registry was at work. */
  async function ifStillGranted(user: HostUser, attachment: Attachment): Promise<Attachment> {
    const tenant = attachment.endpoint?.tenant;
    if (tenant === undefined || grants.tenantsOf(user).includes(tenant)) return attachment;
    await registry.deleteAttachment(attachment.id);
    throw notGranted(user, tenant);
  }

  app.get('/v1/tenants/:name', { schema: { params: Strict({ name: Name }) } }, async (request) => {
    requireGrant(userOf(request), request.params.name);
    return { name: request.params.name };
  });

  app.get('/v1/endpoints', { schema: { querystring: Strict({ tenant: Name }) } }, async (request) => {
    const user = userOf(request);
    return registry
      .endpoints(request.query.tenant)
      .filter((endpoint) => isOwn(user, endpoint))
      .map((endpoint) => ({ ...endpoint, shareKey: endpoint.shareKey?.slice(keyPrefix(user).length) }));
  });

  app.get('/v1/attachments', { config }, async (request) => attachmentsOf(userOf(request)));

  app.post('/v1/attachments', { config, schema: { body: AttachmentRequest } }, async (request, reply) => {
    const { uid, gids } = userOf(request);
    const granted = new Set(grants.list().flatMap(({ groups }) => groups));
    const user = { uid, gids: [...new Set(gids)].filter((gid) => granted.has(gid)) };
    const wanted = { ...narrow(user, request.body), labels: request.body.labels ?? {} };
    if (control.isDraining()) throw new VerbwayError('draining', 'the router is draining: try again later');
    if (attachmentsOf(user).length + (underWay.get(uid) ?? 0) >= ATTACHMENTS_PER_USER) {
      throw new VerbwayError(
        'limit-reached',
        `user ${uid} already has ${ATTACHMENTS_PER_USER} containers with a device`,
      );
    }
    underWay.set(uid, (underWay.get(uid) ?? 0) + 1);
    try {
      await makeRoomFor(uid);
      const attachment = await ifStillGranted(user, await registry.createAttachment(wanted, user));
      return await reply.code(201).send(attachment);
    } finally {
      const left = (underWay.get(uid) ?? 1) - 1;
      if (left > 0) underWay.set(uid, left);
      else underWay.delete(uid);
    }
  });

  app.put('/v1/attachments/:id/binding', { config, schema: { params, body: Binding } }, async (request) => {
    const { id, user = userOf(request) } = ownAttachment(userOf(request), request.params.id);
    return ifStillGranted(user, await registry.bindAttachment(id, narrow(user, request.body)));
  });

  app.put('/v1/attachments/:id/addresses', { config, schema: { params, body: Addresses } }, async (request, reply) => {
    const { endpoint } = ownAttachment(userOf(request), request.params.id);
    if (!endpoint || !isOwn(userOf(request), endpoint))
      throw new VerbwayError('conflict', "the endpoint is not this user's own");
    await registry.readdressEndpoint(endpoint, request.body.addresses);
    return reply.code(204).send(null);
  });

  app.delete('/v1/attachments/:id', { config, schema: { params } }, async (request, reply) => {
    await registry.deleteAttachment(ownAttachment(userOf(request), request.params.id).id);
    return reply.code(204).send(null);
  });
  return app;
}
