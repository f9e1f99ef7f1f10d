/** Others write to a cluster's store too, so what it holds for a tenant may be anything. */
import { messageOf } from './errors.js';
import { isMapping } from './mapping.js';
import { fits, type SchemaNode } from './schema-node.js';
import { TenantSpec } from './schemas.js';
import { validate } from './validate.js';

/** Stands for each field of a mapping that cannot be read at all. It fits no schema. */
const UNREADABLE = Symbol('unreadable');

function salvage(node: SchemaNode, value: unknown): unknown {
  if (fits(node, value)) return value;
  const { properties, items, maxItems } = node;
  if (properties) {
    const fields = Object.entries(properties).map(([key, child]) => {
      const stored = isMapping(value) ? value[key] : UNREADABLE;
      return [key, stored === undefined ? undefined : salvage(child, stored)];
    });
    return Object.fromEntries(fields.filter(([, kept]) => kept !== undefined));
  }
  // Every list grants something, so fewer items never allow more. No items may: empty `cidrs` allow any address.
  const kept = items && Array.isArray(value) ? value.filter((item) => fits(items, item)).slice(0, maxItems) : [];
  return kept.length > 0 ? kept : node['x-strictest'];
}

/**
 * What to enforce for a stored tenant: each valid field as it is, and the strictest value in place of any other. It
 * depends on no earlier version, so that a router that has just started agrees with the rest.
 */
export function enforceableSpec(stored: unknown): { spec: TenantSpec; fault?: string } {
  try {
    return { spec: validate(TenantSpec, stored, 'spec') };
  } catch (error) {
    return { spec: salvage(TenantSpec, stored) as TenantSpec, fault: messageOf(error) };
  }
}
