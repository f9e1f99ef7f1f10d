/** Reads the files of `verbway tenant apply`. */
import { invalidField, messageOf, quote, VerbwayError } from '../common/errors.js';
import { API_VERSION } from '../common/kubernetes/group.js';
import { isMapping } from '../common/mapping.js';
import { TenantView } from '../common/schemas.js';
import { fromYaml, validate } from '../common/validate.js';
import { readDocuments } from '../common/yaml-file.js';

/** A document holds one tenant, a list of them, or a Kubernetes list as `kubectl get tenants -o yaml` prints. */
function entriesOf(document: unknown): unknown[] {
  const isList = isMapping(document) && (document.kind === 'List' || document.kind === 'TenantList');
  return isList && Array.isArray(document.items) ? document.items : [document].flat();
}

/** The manifest of a Kubernetes `Tenant` is accepted too, so that one file serves both ways. */
function unwrapManifest(entry: unknown): unknown {
  if (!isMapping(entry) || entry.apiVersion === undefined) return entry;
  const { apiVersion, kind, metadata, spec = {}, status: _status, ...others } = entry;
  if (kind !== 'Tenant') throw invalidField('kind', `must be Tenant, or a List with items, not ${quote(kind)}`);
  if (apiVersion !== API_VERSION) throw invalidField('apiVersion', `must be ${API_VERSION}, not ${quote(apiVersion)}`);
  const [misplaced] = Object.keys(others);
  if (misplaced !== undefined) throw invalidField(misplaced, 'belongs under spec');
  if (!isMapping(spec)) throw invalidField('spec', 'must be a mapping; write {} for a tenant with no settings');
  return { ...spec, name: isMapping(metadata) ? metadata.name : undefined };
}

/** Checks all the files, so that a mistake anywhere in them changes nothing. */
export async function readTenantFiles(paths: readonly string[]): Promise<TenantView[]> {
  const tenants: TenantView[] = [];
  const fileOf = new Map<string, string>();
  for (const path of new Set(paths)) {
    const entries = (await readDocuments(path)).flatMap(entriesOf);
    if (entries.length === 0) throw invalidField(path, 'holds no tenant; the least is "name: NAME"');
    for (const [index, entry] of entries.entries()) {
      let where = `tenant ${index + 1}`;
      try {
        const unwrapped = unwrapManifest(entry);
        if (isMapping(unwrapped) && /^[\w.-]{1,63}$/.test(String(unwrapped.name ?? '')))
          where += ` (${unwrapped.name})`;
        const tenant = validate(TenantView, fromYaml(TenantView, unwrapped), 'entry');
        const rival = fileOf.get(tenant.name);
        if (rival)
          throw invalidField('name', `an earlier tenant in ${rival === path ? 'the file' : rival} has the same one`);
        fileOf.set(tenant.name, path);
        tenants.push(tenant);
      } catch (cause) {
        throw new VerbwayError('invalid', `${path}: ${where}: ${messageOf(cause)}`, { cause });
      }
    }
  }
  return tenants;
}
