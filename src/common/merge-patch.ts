/** JSON Merge Patch (RFC 7396). */
import { type TSchema, type TUnsafe, Type } from 'typebox';
import { isMapping, mapValues } from './mapping.js';
import type { SchemaNode } from './schema-node.js';

/** The schema of a patch to a mapping: each key may be left out, or be null. Validate the patched value too. */
export function PatchOf(schema: TSchema): TUnsafe<Record<string, unknown>> {
  const { required: _required, maxProperties: _maxProperties, ...node } = schema as SchemaNode;
  const orNull = (child: SchemaNode): SchemaNode => ({
    anyOf: [child.type === 'object' ? (PatchOf(child) as SchemaNode) : child, { type: 'null' }],
  });
  const keys = node.properties ? 'properties' : 'patternProperties';
  return Type.Unsafe({ ...node, [keys]: mapValues(node[keys] ?? {}, orNull) });
}

/** An inner mapping that ends up empty is left out, since in all our schemas that means the same. */
export function mergePatch(target: unknown, patch: Record<string, unknown>): Record<string, unknown> {
  const merged = new Map(Object.entries(isMapping(target) ? target : {}));
  for (const [key, change] of Object.entries(patch)) {
    const value = isMapping(change) ? mergePatch(merged.get(key), change) : change;
    if (value === null || (isMapping(value) && Object.keys(value).length === 0)) merged.delete(key);
    else merged.set(key, value);
  }
  return Object.fromEntries(merged);
}
