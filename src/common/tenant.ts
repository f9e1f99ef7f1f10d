import { type Cidr, inAnyCidr, isLoopback, parseCidr } from './addresses.js';
import type { DataPath, EndpointQos, TenantSpec } from './schemas.js';
import { parseRate, parseSize } from './units.js';

/** Zero means no limit. */
export interface RateLimits {
  bytesPerSecond: number;
  messagesPerSecond: number;
}

export interface QosSettings extends RateLimits {
  leastBytesPerSecond: number;
  ingressBytesPerSecond: number;
  weight: number;
  priority: 'bulk' | 'latency';
  dscp: number;
}

/** Per tenant on each host. */
export const DEFAULT_QUOTA = {
  contexts: 2048,
  qps: 32768,
  cqs: 32768,
  mrs: 262144,
  cmIds: 32768,
  registeredBytes: 256 * 2 ** 30,
  sharedBytes: 8 * 2 ** 30,
};
export type QuotaSettings = Readonly<typeof DEFAULT_QUOTA>;
export type QuotaName = keyof QuotaSettings;

export interface ExternalRule {
  readonly cidr: Cidr;
  readonly ports: readonly number[];
}

export interface PublishedRule {
  readonly cidr: Cidr;
  readonly port: number;
  readonly hostPort: number;
}

export interface TenantSettings {
  readonly qos: QosSettings;
  readonly quota: QuotaSettings;
  readonly peers: ReadonlySet<string>;
  /** Empty allows any address. */
  readonly cidrs: readonly Cidr[];
  readonly external: readonly ExternalRule[];
  readonly published: readonly PublishedRule[];
  readonly dataPath: DataPath | undefined;
  readonly direct: boolean;
}

function rateOrZero(text: string | undefined, field: string): number {
  return text === undefined ? 0 : parseRate(text, field);
}

export function rateLimitsOf(qos: EndpointQos = {}, field = 'qos.rateLimit'): RateLimits {
  return {
    bytesPerSecond: rateOrZero(qos.rateLimit, field),
    messagesPerSecond: qos.messageRate ?? 0,
  };
}

/** Numbers and defaults for a spec that fits the schema. Throws, naming the field, on a bad rate, size or network. */
export function settingsOf({
  qos = {},
  quota = {},
  peers = [],
  cidrs = [],
  external = [],
  published = [],
  dataPath,
  direct = true,
}: TenantSpec): TenantSettings {
  const { registeredBytes = DEFAULT_QUOTA.registeredBytes, sharedBytes = DEFAULT_QUOTA.sharedBytes, ...counts } = quota;
  return {
    qos: {
      ...rateLimitsOf(qos),
      leastBytesPerSecond: rateOrZero(qos.minRate, 'qos.minRate'),
      ingressBytesPerSecond: rateOrZero(qos.ingressRateLimit, 'qos.ingressRateLimit'),
      weight: qos.weight ?? 1,
      priority: qos.priority ?? 'bulk',
      dscp: qos.dscp ?? 0,
    },
    quota: {
      ...DEFAULT_QUOTA,
      ...counts,
      registeredBytes: parseSize(registeredBytes, 'quota.registeredBytes'),
      sharedBytes: parseSize(sharedBytes, 'quota.sharedBytes'),
    },
    peers: new Set(peers),
    cidrs: cidrs.map((cidr, index) => parseCidr(cidr, `cidrs.${index}`)),
    external: external.map((rule, index) => ({ ...rule, cidr: parseCidr(rule.cidr, `external.${index}.cidr`) })),
    published: published.map((rule, index) => ({ ...rule, cidr: parseCidr(rule.cidr, `published.${index}.cidr`) })),
    dataPath,
    direct,
  };
}

export function allowsAddress({ cidrs }: TenantSettings, ip: string): boolean {
  return cidrs.length === 0 || isLoopback(ip) || inAnyCidr(ip, cidrs);
}
