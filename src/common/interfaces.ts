import { LIMITS } from './limits.js';

/** The endpoint label that names the container's interface for each address, in order, with `/` between them. */
export const INTERFACES_LABEL = 'verbway.dev/interfaces';
/** Marks an endpoint whose addresses are those of its network namespace, and change with them. */
export const FOLLOWS_LABEL = 'verbway.dev/follows-network';

export function interfacesLabelOf(names: string[]): string {
  return names.join('/').slice(0, LIMITS.labelLength);
}
