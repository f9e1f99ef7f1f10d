/** The file of `verbway state export`, and what a router says of the state that it keeps. */
import { type Static, Type } from 'typebox';
import { LIMITS } from './limits.js';
import { EndpointSpec, EndpointView, Name, Strict, TenantSpec, TenantView } from './schemas.js';

const { Optional } = Type;

export const STATE_FORMAT = 1;
export const MAX_STATE_BYTES = 32 * 2 ** 20;

/** An endpoint as it was asked for. It has an `id`, a `name` or both. */
export const SavedEndpoint = Strict({
  id: Optional(Type.String({ pattern: '^ep-[0-9a-f]{12}$', 'x-expected': 'an id such as ep-8c1d04e7a2f3' })),
  name: Optional(Name),
  ...EndpointSpec.properties,
});
export type SavedEndpoint = Static<typeof SavedEndpoint>;

export const SavedState = Strict({
  format: Type.Integer({
    minimum: STATE_FORMAT,
    maximum: STATE_FORMAT,
    'x-expected': `${STATE_FORMAT} (a later format needs a newer verbway)`,
  }),
  /** The router whose endpoints these are. */
  host: Type.String({ maxLength: 253 }),
  // A router that has lost its store can know of more tenants than a store may hold.
  tenants: Type.Array(TenantView),
  endpoints: Type.Array(SavedEndpoint, { maxItems: LIMITS.endpoints }),
});
export type SavedState = Static<typeof SavedState>;

export const ImportOutcome = Strict({
  kind: Type.Enum(['tenant', 'endpoint']),
  /** An endpoint with no name goes by its id in the file. */
  name: Type.String(),
  outcome: Type.Enum(['created', 'changed', 'unchanged']),
});
export type ImportOutcome = Static<typeof ImportOutcome>;

/** A tenant that this router has known and has not seen deleted, but that its store lacks. */
export const MissingTenantView = Strict({
  name: Name,
  /** As this router last applied it. */
  lastSpec: Optional(TenantSpec),
  /** Suspended until the tenant is back. */
  endpoints: Type.Array(EndpointView),
});
export type MissingTenantView = Static<typeof MissingTenantView>;
