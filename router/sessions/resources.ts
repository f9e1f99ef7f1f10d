/** Everything that is counted against a tenant's quota. */
export const RESOURCES = [
  'clients',
  'contexts',
  'pds',
  'qps',
  'cqs',
  'srqs',
  'mrs',
  'mws',
  'ahs',
  'multicastAttachments',
  'cmIds',
  'descriptors',
  'mappings',
  'registeredBytes',
  'sharedBytes',
] as const;
export type Resource = (typeof RESOURCES)[number];
export type Amounts = Record<Resource, number>;
