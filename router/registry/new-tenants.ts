/** What the operator has laid down for tenants that nobody has declared. */
import type { RouterConfig } from '../../src/common/config.js';
import { invalidField, messageOf, quote, VerbwayError } from '../../src/common/errors.js';
import { TenantSpec } from '../../src/common/schemas.js';
import { fromYaml, validate } from '../../src/common/validate.js';

export type NewTenantConfig = Partial<Pick<RouterConfig, 'tenantDefaults' | 'tenantCreation'>>;

/** Read each time, so that an edit needs no restart. A file that has become invalid refuses, and lifts no limit. */
export async function readTenantDefaults({ tenantDefaults: file }: NewTenantConfig): Promise<TenantSpec> {
  if (file === undefined) return {};
  const documents = await (await import('../../src/common/yaml-file.js')).readDocuments(file);
  if (documents.length !== 1) throw invalidField(file, "must hold one tenant's settings, without a name; {} sets none");
  try {
    return validate(TenantSpec, fromYaml(TenantSpec, documents[0]), 'the settings');
  } catch (cause) {
    throw new VerbwayError('invalid', `${file}: ${messageOf(cause)}`, { cause });
  }
}

export function noSuchTenant(name: string, { tenantCreation }: NewTenantConfig, field?: string): VerbwayError {
  const cure =
    tenantCreation === 'declared'
      ? ', and tenants must be declared: check the name, or use "verbway tenant apply" or a Tenant resource'
      : ': create it with "verbway tenant set NAME"';
  return new VerbwayError('not-found', `there is no tenant ${quote(name)}${cure}`, { field });
}
