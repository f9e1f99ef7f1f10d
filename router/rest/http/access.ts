/** Who is calling, and what they may do. */
import type { FastifyRequest } from 'fastify';
import { quote, VerbwayError } from '../../../src/common/errors.js';
import type { Endpoint, Registry } from '../../registry/registry.js';
import type { Caller, TokenFile } from './tokens.js';

/**
 * A route with no access of its own is for admins, and if it only reads, for viewers of all tenants.
 * A `tenant` route also admits a viewer of one tenant, and must show that caller nothing else.
 */
export type Access = 'public' | 'tenant' | 'owner';

declare module 'fastify' {
  interface FastifyContextConfig {
    access?: Access;
    /** It is called often, and changes nothing that lasts. */
    unlogged?: boolean;
    /** It stays out of the log. */
    hasLongBody?: boolean;
  }
  interface FastifyRequest {
    /** Not set on public routes. */
    caller: Caller;
  }
}

export type Authenticator = (request: FastifyRequest) => Promise<Caller>;

export const socketOwner: Authenticator = async () => ({ name: `uid ${process.geteuid?.()}`, role: 'owner' });

export function bearerOf(tokens: TokenFile): Authenticator {
  return async (request) => {
    const token = /^Bearer +(\S+)$/i.exec(request.headers.authorization ?? '')?.[1];
    if (!token) throw new VerbwayError('unauthenticated', 'send a token as "Authorization: Bearer TOKEN"');
    const caller = await tokens.callerOf(token);
    if (!caller) throw new VerbwayError('unauthenticated', "this token is not in the router's token file");
    // A leap second fits the format and parses as NaN.
    if (caller.expires !== undefined && !(Date.now() < Date.parse(caller.expires))) {
      throw new VerbwayError('unauthenticated', `token ${caller.name} expired at ${caller.expires}`);
    }
    return caller;
  };
}

export function onlyReads({ method }: FastifyRequest): boolean {
  return method === 'GET' || method === 'HEAD';
}

export function authorize(request: FastifyRequest): void {
  const { name, role, tenant } = request.caller;
  const { access } = request.routeOptions.config;
  if (access === 'owner' && role !== 'owner') {
    throw new VerbwayError('forbidden', "attachments are served only on the router's Unix socket");
  }
  if (role === 'viewer' && !onlyReads(request)) throw new VerbwayError('forbidden', `token ${name} is read-only`);
  if (tenant !== undefined && access !== 'tenant' && !request.is404) throw limitedTo(request.caller);
}

function limitedTo({ name, tenant }: Caller): VerbwayError {
  return new VerbwayError('forbidden', `token ${name} is limited to tenant ${tenant}`);
}

export function maySee({ caller }: FastifyRequest, tenant: string): boolean {
  return caller.tenant === undefined || caller.tenant === tenant;
}

export function requireSight(request: FastifyRequest, tenant: string): void {
  if (!maySee(request, tenant)) throw limitedTo(request.caller);
}

/** Another tenant's endpoint looks just like one that does not exist. */
export function visibleEndpoint(request: FastifyRequest & { params: { id: string } }, registry: Registry): Endpoint {
  const endpoint = registry.findEndpoint(request.params.id);
  if (endpoint && maySee(request, endpoint.tenant)) return endpoint;
  throw new VerbwayError('not-found', `this router has no endpoint ${quote(request.params.id)}`);
}
