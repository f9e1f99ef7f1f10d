import type { Static, TSchema } from 'typebox';
import { invalidField, quote } from './errors.js';
import { isMapping } from './mapping.js';
import { childOf, fits, NOTATIONS, type SchemaNode } from './schema-node.js';
import { forEachInSlices } from './slices.js';
import { suggestKey } from './spelling.js';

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

function fieldAt(path: string[]): string {
  return path.map((key) => (/^[\w./-]{1,64}$/.test(key) ? key : quote(key))).join('.');
}

function checkKeys(node: SchemaNode, value: object, path: string[]): void {
  const unknown = Object.keys(value).find((key) => !childOf(node, key));
  if (unknown !== undefined && node.additionalProperties === false) {
    const advice = node.properties
      ? suggestKey(unknown, Object.keys(node.properties))
      : `keys must match ${Object.keys(node.patternProperties ?? {}).join()}`;
    throw invalidField(fieldAt([...path, unknown]), `unknown key; ${advice}`);
  }
  const missing = node.required?.find((key) => !(key in value));
  if (missing !== undefined) throw invalidField(fieldAt([...path, missing]), 'is required');
}

/** Descends to the first thing that is wrong with a value that does not fit. */
function refuse(node: SchemaNode, value: unknown, path: string[], whole: string): never {
  const [unlessNull, second] = node.anyOf ?? [];
  if (unlessNull && second?.type === 'null') refuse(unlessNull, value, path, whole);
  if (node.type === 'object' ? isMapping(value) : node.type === 'array' && Array.isArray(value)) {
    if (isMapping(value)) checkKeys(node, value, path);
    for (const [key, item] of Object.entries(value as object)) {
      const child = childOf(node, key);
      if (child && item !== undefined && !fits(child, item)) refuse(child, item, [...path, key], whole);
    }
  }
  const field = fieldAt(path) || whole;
  if (node['x-notation'] && typeof value === 'string') NOTATIONS[node['x-notation']](value, field);
  throw invalidField(field, `must be ${expectation(node)}, not ${quote(value)}`);
}

/** Gives the value its type, or throws an error that names the first bad field. `whole` names the value itself. */
export function validate<Schema extends TSchema>(schema: Schema, value: unknown, whole = 'body'): Static<Schema> {
  if (!fits(schema, value)) refuse(schema, value, [], whole);
  return value as Static<Schema>;
}

/** `validate`, for a mapping whose lists may be long. */
export async function validateInSlices(schema: TSchema, value: unknown): Promise<void> {
  const node = schema as SchemaNode;
  const lists = Object.entries(isMapping(value) ? value : {}).flatMap(([key, items]) => {
    const list = childOf(node, key);
    const isInBounds = Array.isArray(items) && items.length <= (list?.maxItems ?? Infinity);
    return list?.items && isInBounds ? [{ key, items: items as unknown[], itemNode: list.items }] : [];
  });
  validate(schema, isMapping(value) ? { ...value, ...Object.fromEntries(lists.map(({ key }) => [key, []])) } : value);
  for (const { key, items, itemNode } of lists) {
    await forEachInSlices(
      items,
      (item, index) => fits(itemNode, item) || refuse(itemNode, item, [key, `${index}`], key),
    );
  }
}

/** Other text comes back as it is, for `validate` to refuse. */
export function truthOf(text: string): boolean | string {
  const word = text.trim();
  return /^(true|yes|on|false|no|off)$/i.test(word) ? /^(true|yes|on)$/i.test(word) : text;
}

function scalarFromYaml(node: SchemaNode, text: string): unknown {
  const types = (node.anyOf ?? [node]).map(({ type }) => type);
  const isNumeral = /^(0|[1-9]\d*)((\.\d+)?e\+?\d+|\.0)?$/i.test(text);
  if (isNumeral && (types.includes('integer') || types.includes('number'))) return Number(text);
  if (node.type === 'boolean') return truthOf(text);
  return node.enum?.find((choice) => choice === text.trim().toLowerCase()) ?? text;
}

/** Whether a field that may be left out has been given as `none`. Where that is a possible name, it is one. */
function isCleared(node: SchemaNode, value: unknown, path: string[]): boolean {
  const word = typeof value === 'string' ? value.trim().toLowerCase() : value;
  if ((word !== null && word !== '' && word !== 'none') || fits(node, value)) return false;
  if (word === 'none') return true;
  throw invalidField(fieldAt(path), 'is blank, which is ambiguous: give it a value, or write none to clear it');
}

/**
 * Prepares what `readDocuments` gave for `validate`, reading text as the flags do. A blank field is refused: it may
 * be a template's unset variable, and to read it as absent would lift a limit.
 */
export function fromYaml(schema: TSchema, value: unknown, path: string[] = []): unknown {
  const node = schema as SchemaNode;
  const list = node.items && typeof value === 'string' ? value.split(',').map((item) => item.trim()) : value;
  if (Array.isArray(list)) return list.map((item, index) => fromYaml(node.items ?? {}, item, [...path, `${index}`]));
  if (typeof value === 'string') return scalarFromYaml(node, value);
  if (!isMapping(value)) return value;
  const fields = Object.entries(value).flatMap(([key, item]) => {
    const [child, at] = [childOf(node, key), [...path, key]];
    if (!child) return [[key, item]];
    return !node.required?.includes(key) && isCleared(child, item, at) ? [] : [[key, fromYaml(child, item, at)]];
  });
  return Object.fromEntries(fields);
}
