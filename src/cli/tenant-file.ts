/** Reads the file of `verbway tenant apply`. */
import { invalidField, messageOf, VerbwayError } from '../common/errors.js';
import { TenantView } from '../common/schemas.js';
import { settingsOf } from '../common/tenant.js';
import { fromYaml, validate } from '../common/validate.js';
import { isMapping, readDocuments } from '../common/yaml-file.js';

/** The manifest of a Kubernetes `Tenant` is accepted too, so that one file serves both ways. */
function unwrapManifest(entry: unknown): unknown {
  if (!isMapping(entry) || entry.apiVersion === undefined) return entry;
  if (entry.kind !== 'Tenant') throw invalidField('kind', 'must be Tenant');
  const name = isMapping(entry.metadata) ? entry.metadata.name : undefined;
  const spec = entry.spec ?? {};
  const misplaced = Object.keys(entry).find(
    (key) => !['apiVersion', 'kind', 'metadata', 'spec', 'status'].includes(key),
  );
  if (misplaced !== undefined) throw invalidField(misplaced, 'belongs under spec');
  if (!isMapping(spec)) throw invalidField('spec', 'must be a mapping');
  return { ...spec, name };
}

/** Checks the whole file, so that a mistake anywhere in it changes nothing. */
export async function readTenantFile(path: string): Promise<TenantView[]> {
  const tenants = new Map<string, TenantView>();
  for (const [index, entry] of (await readDocuments(path)).flat().entries()) {
    let where = `tenant ${index + 1}`;
    try {
      const unwrapped = unwrapManifest(entry);
      if (isMapping(unwrapped) && /^[\w.-]{1,63}$/.test(String(unwrapped.name ?? ''))) where += ` (${unwrapped.name})`;
      const tenant = validate(TenantView, fromYaml(TenantView, unwrapped), 'entry');
      settingsOf(tenant);
      if (tenants.has(tenant.name)) throw invalidField('name', 'an earlier tenant in the file has the same one');
      tenants.set(tenant.name, tenant);
    } catch (cause) {
      throw new VerbwayError('invalid', `${path}: ${where}: ${messageOf(cause)}`, { cause });
    }
  }
  if (tenants.size === 0) throw invalidField(path, 'holds no tenant; the least is "name: NAME"');
  return [...tenants.values()];
}
