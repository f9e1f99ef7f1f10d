/** Bounds on what a REST caller controls. */
export const LIMITS = {
  requestBytes: 64 * 1024,
  tenants: 4096,
  endpoints: 8192,
  attachments: 16384,
  addressesPerEndpoint: 16,
  peersPerTenant: 256,
  cidrsPerTenant: 64,
  /** Of `external` rules, of the ports of each, and of `published` rules. */
  outsideRules: 64,
  labels: 16,
  labelLength: 253,
  podLabels: 128,
  podNamedPorts: 128,
  policiesPerNamespace: 2000,
  weight: 1000,
  messageRate: 1_000_000_000,
  quotaCount: 16_777_216,
  faultDelayMs: 10_000,
  capturedPackets: 1_000_000_000,
  snapLength: 262_144,
} as const;

/** A DNS label, so that a name is also a Kubernetes name, a CDI device name and a file name. */
export const NAME_PATTERN = '^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$';
export const NAME_RULE = '1 to 63 lower-case letters, digits and inner hyphens';

export const DEVICE_NAME_PATTERN = '^[A-Za-z][A-Za-z0-9_-]{0,30}$';
export const DEFAULT_DEVICE_NAME = 'vway0';
export const DEFAULT_TENANT = 'default';
