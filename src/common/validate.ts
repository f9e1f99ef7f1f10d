import type { Static, TSchema } from 'typebox';
import { Check, Errors } from 'typebox/schema';
import { quote, VerbwayError } from './errors.js';
import { suggestKey } from './spelling.js';

/** The parts of JSON Schema that our schemas use. */
interface SchemaNode {
  type?: string;
  enum?: unknown[];
  minimum?: number;
  maximum?: number;
  minLength?: number;
  maxLength?: number;
  maxItems?: number;
  maxProperties?: number;
  items?: SchemaNode;
  anyOf?: SchemaNode[];
  required?: string[];
  properties?: Record<string, SchemaNode>;
  patternProperties?: Record<string, SchemaNode>;
  'x-expected'?: string;
}

function childOf(node: SchemaNode, key: string): SchemaNode | undefined {
  if (node.properties) return Object.hasOwn(node.properties, key) ? node.properties[key] : undefined;
  return node.items ?? Object.entries(node.patternProperties ?? {}).find(([keys]) => new RegExp(keys).test(key))?.[1];
}

function expectation(node: SchemaNode): string {
  if (node['x-expected']) return node['x-expected'];
  if (node.enum) return `one of ${node.enum.join(', ')}`;
  switch (node.type) {
    case 'integer':
      return `a whole number from ${node.minimum} to ${node.maximum}`;
    case 'number':
      return `a number from ${node.minimum} to ${node.maximum}`;
    case 'string':
      return node.maxLength ? `text of ${node.minLength ?? 0} to ${node.maxLength} characters` : 'text';
    case 'array':
      return node.maxItems ? `a list of at most ${node.maxItems} items` : 'a list';
    case 'object':
      return node.maxProperties ? `a mapping of at most ${node.maxProperties} keys` : 'a mapping';
    default:
      return 'true or false';
  }
}

function refusal(path: string[], whole: string, reason: string): VerbwayError {
  const field = path.map((key) => (/^[\w./-]{1,64}$/.test(key) ? key : quote(key))).join('.') || whole;
  return new VerbwayError('invalid', `${field}: ${reason}`, { field });
}

function explain(schema: TSchema, input: unknown, whole: string): VerbwayError {
  const [, [first]] = Errors(schema, input);
  const path = (first?.instancePath ?? '').split('/').slice(1);
  const keys = path.map((key) => key.replaceAll('~1', '/').replaceAll('~0', '~'));
  let node = schema as SchemaNode;
  let value = input;
  let depth = 0;
  for (const key of keys) {
    const child = childOf(node, key);
    if (!child) break;
    node = child;
    value = (value as Record<string, unknown>)[key];
    depth++;
  }
  const at = keys.slice(0, depth);
  if (node.type === 'object' && typeof value === 'object' && value !== null && !Array.isArray(value)) {
    const unknown = Object.keys(value).find((key) => !childOf(node, key));
    if (unknown !== undefined) {
      const advice = node.properties
        ? suggestKey(unknown, Object.keys(node.properties))
        : `keys must match ${Object.keys(node.patternProperties ?? {}).join()}`;
      return refusal([...at, unknown], whole, `unknown key; ${advice}`);
    }
    const missing = node.required?.find((key) => !(key in (value as object)));
    if (missing !== undefined) return refusal([...at, missing], whole, 'is required');
  }
  return refusal(at, whole, `must be ${expectation(node)}, not ${quote(value)}`);
}

/** Gives the value its type, or throws an error that names the first bad field. `whole` names the value itself. */
export function validate<Schema extends TSchema>(schema: Schema, value: unknown, whole = 'body'): Static<Schema> {
  if (Check(schema as TSchema, value)) return value as Static<Schema>;
  throw explain(schema, value, whole);
}

/**
 * Prepares what `readDocuments` gave for `validate`: numerals become numbers where the schema wants one, and a key
 * with no value, as is left when its lines are commented out, counts as absent.
 */
export function fromYaml(schema: TSchema, value: unknown): unknown {
  const node = schema as SchemaNode;
  if (typeof value === 'string') {
    const wantsNumber = (node.anyOf ?? [node]).some(({ type }) => type === 'integer' || type === 'number');
    return wantsNumber && /^(0|[1-9]\d*)((\.\d+)?e\+?\d+|\.0)?$/i.test(value) ? Number(value) : value;
  }
  if (Array.isArray(value)) return value.map((item) => fromYaml(node.items ?? {}, item));
  if (typeof value !== 'object' || value === null) return value;
  const given = Object.entries(value).filter(([key, item]) => item !== null || !childOf(node, key));
  return Object.fromEntries(given.map(([key, item]) => [key, fromYaml(childOf(node, key) ?? {}, item)]));
}
