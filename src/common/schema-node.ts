/** What is shared by the code that walks our schemas. */
import type { TSchema } from 'typebox';
import { Check } from 'typebox/schema';
import { parseCidr } from './addresses.js';
import { parseRate, parseSize } from './units.js';

/** Text with a grammar of its own. Each reader throws an error that says what to write. */
export const NOTATIONS = { rate: parseRate, size: parseSize, cidr: parseCidr };
export type Notation = keyof typeof NOTATIONS;

/** The parts of JSON Schema that our schemas use. */
export interface SchemaNode {
  type?: string;
  description?: string;
  enum?: unknown[];
  minimum?: number;
  maximum?: number;
  minLength?: number;
  maxLength?: number;
  pattern?: string;
  maxItems?: number;
  maxProperties?: number;
  items?: SchemaNode;
  anyOf?: SchemaNode[];
  required?: string[];
  properties?: Record<string, SchemaNode>;
  patternProperties?: Record<string, SchemaNode>;
  additionalProperties?: boolean;
  /** Completes the sentence "must be …". */
  'x-expected'?: string;
  'x-notation'?: Notation;
  /** What is enforced in place of a stored value that is invalid. Without it, the field counts as absent. */
  'x-strictest'?: unknown;
}

export function childOf(node: SchemaNode, key: string): SchemaNode | undefined {
  if (node.properties) return Object.hasOwn(node.properties, key) ? node.properties[key] : undefined;
  return node.items ?? Object.entries(node.patternProperties ?? {}).find(([keys]) => new RegExp(keys).test(key))?.[1];
}

export function fits(node: SchemaNode, value: unknown): boolean {
  return Check(node as TSchema, value);
}
