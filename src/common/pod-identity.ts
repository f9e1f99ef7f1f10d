import { type Static, Type } from 'typebox';
import { LIMITS, NAME_PATTERN } from './limits.js';

export const PROTOCOLS = ['TCP', 'UDP', 'SCTP'] as const;
export type Protocol = (typeof PROTOCOLS)[number];

const NamedPort = Type.Object({
  name: Type.String({ maxLength: 15 }),
  protocol: Type.Enum(PROTOCOLS),
  port: Type.Integer({ minimum: 1, maximum: 65535 }),
});

/** All that a NetworkPolicy can ask of a pod. Open to further fields, because routers of different releases share it. */
export const PodIdentity = Type.Object({
  namespace: Type.String({ pattern: NAME_PATTERN }),
  name: Type.String({ minLength: 1, maxLength: 253 }),
  labels: Type.Record(Type.String({ pattern: '^.{1,317}$' }), Type.String({ maxLength: 63 }), {
    maxProperties: LIMITS.podLabels,
    additionalProperties: false,
  }),
  ports: Type.Array(NamedPort, { maxItems: LIMITS.podNamedPorts }),
});
export type PodIdentity = Static<typeof PodIdentity>;
