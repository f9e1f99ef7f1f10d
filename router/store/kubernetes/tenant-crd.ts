/** Makes deploy/chart/crds/tenants.yaml from the schema that the router validates with. */
import { stringify } from 'yaml';
import { GROUP, GROUP_VERSION } from '../../../src/common/kubernetes/group.js';
import { NAME_PATTERN, NAME_RULE } from '../../../src/common/limits.js';
import { mapValues } from '../../../src/common/mapping.js';
import type { Notation, SchemaNode } from '../../../src/common/schema-node.js';
import { TenantSpec } from '../../../src/common/schemas.js';
import { BITS_PER_SECOND, GRAMMAR, scaleOf } from '../../../src/common/units.js';

const HEADER =
  '# Generated from TenantSpec in src/common/schemas.ts: npx vitest run test/store/tenant-crd.test.ts -u\n';

const { digits, exponent, prefixes, bitRateUnit, byteRateUnit, sizeUnit } = GRAMMAR;
const NUMBER = `(${digits})(${exponent})?`;
const PREFIX = `[${prefixes}${prefixes.toUpperCase()}]`;
const RATE = String.raw`^\s*${NUMBER}\s*(${PREFIX}[iI]?)?\s*(${bitRateUnit}|${byteRateUnit})\s*$`;
/** A bare number of bytes is whole. */
const SCALED = String.raw`\d+(\.0+)?|(${digits})${exponent}|${NUMBER}\s*${PREFIX}[iI]?`;
const SIZE = String.raw`^\s*((${SCALED})\s*(${sizeUnit})?|${NUMBER}\s*${PREFIX}[iI]\s*b)\s*$`;

/** CEL for the number in `self` times its prefix. A `b` that comes first starts the unit, so there is no prefix. */
function amountExpression(): string {
  const scales = [...prefixes].flatMap((letter) => [letter, `${letter}i`]).map((key) => `'${key}': ${scaleOf(key)}.0`);
  const scale = `{'': 1.0, 'b': 1.0, ${scales.join(', ')}}[self.lowerAscii().find('b|[${prefixes}]i?')]`;
  return `double(self.find(r'${NUMBER}')) * ${scale}`;
}

function rule(expression: string, message: string): object {
  return { 'x-kubernetes-validations': [{ rule: expression, message }] };
}

const { slowest, fastest } = BITS_PER_SECOND;
const BITS = `${amountExpression()} * (self.matches(r'(${byteRateUnit})\\s*$') ? 8.0 : 1.0)`;

/** What each reader of `NOTATIONS` accepts, in terms that the API server can check. */
const NOTATION_RULES: Record<Notation, object> = {
  rate: rule(
    `self.matches(r'${RATE}') && [${BITS}].all(bits, bits >= ${slowest}.0 && bits <= ${fastest}.0)`,
    'must be a rate from 8kbps to 100Tbps with its unit, such as 10Gbps or 1.5GB/s',
  ),
  size: {
    pattern: SIZE,
    ...rule(
      `type(self) == int || ${amountExpression()} <= ${Number.MAX_SAFE_INTEGER}.0`,
      'must be a size of at most 7PiB, such as 64GiB',
    ),
  },
  cidr: rule(
    'isCIDR(self) && cidr(self) == cidr(self).masked()',
    'must be a network with no host bits set, such as 10.0.0.0/16 or fd00::/64',
  ),
};

/** A structural schema: every node has a type, and the only union is of integer and string. */
function structural(node: SchemaNode): object {
  const { anyOf, properties, items, additionalProperties: _pruned, 'x-notation': notation, ...others } = node;
  const types = anyOf?.map(({ type }) => type).sort();
  if (types && types.join() !== 'integer,string') throw new Error(`a CRD cannot hold a union of ${types}`);
  const keywords = Object.entries(Object.assign({}, ...(anyOf ?? []), others));
  return {
    ...(anyOf ? { 'x-kubernetes-int-or-string': true } : { type: node.type ?? typeof node.enum?.[0] }),
    ...Object.fromEntries(keywords.filter(([keyword]) => keyword !== 'type' && !keyword.startsWith('x-'))),
    ...(notation && NOTATION_RULES[notation]),
    ...(items && { items: structural(items) }),
    ...(properties && { properties: mapValues(properties, structural) }),
  };
}

const [TEXT, COUNT] = [{ type: 'string' }, { type: 'integer' }];

/** As tenant-status.ts writes it. */
const STATUS = {
  type: 'object',
  properties: {
    observedGeneration: COUNT,
    endpoints: { ...COUNT, description: 'Its pods and other endpoints that have an address' },
    nodes: { ...COUNT, description: 'The nodes that those are on' },
    conditions: {
      type: 'array',
      'x-kubernetes-list-type': 'map',
      'x-kubernetes-list-map-keys': ['type'],
      items: {
        type: 'object',
        required: ['type', 'status'],
        properties: {
          type: TEXT,
          status: TEXT,
          reason: TEXT,
          message: TEXT,
          observedGeneration: COUNT,
          lastTransitionTime: { ...TEXT, format: 'date-time' },
        },
      },
    },
  },
};

export function renderTenantCrd(): string {
  const version = {
    name: GROUP_VERSION,
    served: true,
    storage: true,
    subresources: { status: {} },
    additionalPrinterColumns: [
      { name: 'Ready', type: 'string', jsonPath: '.status.conditions[?(@.type=="Ready")].status' },
      { name: 'Endpoints', type: 'integer', jsonPath: '.status.endpoints' },
      { name: 'Nodes', type: 'integer', jsonPath: '.status.nodes', priority: 1 },
      { name: 'Rate', type: 'string', jsonPath: '.spec.qos.rateLimit' },
      { name: 'Weight', type: 'integer', jsonPath: '.spec.qos.weight' },
      { name: 'Priority', type: 'string', jsonPath: '.spec.qos.priority' },
      { name: 'Peers', type: 'string', jsonPath: '.spec.peers' },
      { name: 'Peered', type: 'string', jsonPath: '.status.conditions[?(@.type=="Peered")].status' },
      { name: 'Messages', type: 'integer', jsonPath: '.spec.qos.messageRate', priority: 1 },
      { name: 'Path', type: 'string', jsonPath: '.spec.dataPath', priority: 1 },
      { name: 'Direct', type: 'boolean', jsonPath: '.spec.direct', priority: 1 },
      { name: 'Age', type: 'date', jsonPath: '.metadata.creationTimestamp' },
    ],
    schema: {
      openAPIV3Schema: {
        type: 'object',
        description:
          "A unit of RDMA isolation, with quota and QoS on each node. A pod's tenant is named after its namespace.",
        ...rule(`self.metadata.name.matches('${NAME_PATTERN}')`, `a tenant's name is ${NAME_RULE}`),
        properties: { spec: structural(TenantSpec), status: STATUS },
      },
    },
  };
  const definition = {
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: { name: `tenants.${GROUP}` },
    spec: {
      group: GROUP,
      // Not namespaced, so that the right to run pods is never the right to change their limits.
      scope: 'Cluster',
      names: { kind: 'Tenant', plural: 'tenants', singular: 'tenant', shortNames: ['vwt'], categories: ['verbway'] },
      versions: [version],
    },
  };
  return HEADER + stringify(definition, { lineWidth: 0, aliasDuplicateObjects: false });
}
