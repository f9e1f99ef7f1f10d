/** Which of a host's users may give their containers a tenant's device. */
import { type Static, Type } from 'typebox';
import { Name, Strict } from './schemas.js';

/** The last id means "nobody" to the kernel. */
export const LAST_ID = 2 ** 32 - 2;
export const MOST_GRANTEES = 1024;

const Ids = Type.Array(Type.Integer({ minimum: 0, maximum: LAST_ID }), { maxItems: MOST_GRANTEES });

export const Grant = Strict({ tenant: Name, users: Ids, groups: Ids });
export type Grant = Static<typeof Grant>;
