/** `verbway tenant apply`. */
import { isDeepStrictEqual } from 'node:util';
import { messageOf, VerbwayError } from '../common/errors.js';
import { isMapping } from '../common/mapping.js';
import type { RestClient } from '../common/rest-client.js';
import type { TenantView } from '../common/schemas.js';
import { printable } from './output.js';
import { confirmDeletion } from './tenant-delete.js';
import { readTenantFiles } from './tenant-file.js';

export interface ApplyFlags {
  file: string[];
  dryRun?: boolean;
  prune?: boolean;
  force?: boolean;
}

/** A setting that one side lacks has no value there. */
interface Change {
  field: string;
  old?: unknown;
  new?: unknown;
}

interface Outcome {
  name: string;
  outcome: 'created' | 'changed' | 'unchanged' | 'deleted';
  changes: Change[];
}

function changesBetween(before: unknown, after: unknown, path: string[] = []): Change[] {
  if (!isMapping(before) && !isMapping(after)) {
    return isDeepStrictEqual(before, after) ? [] : [{ field: path.join('.'), old: before, new: after }];
  }
  const [old = {}, fresh = {}] = [before, after] as (Record<string, unknown> | undefined)[];
  return Object.keys({ ...old, ...fresh }).flatMap((key) => changesBetween(old[key], fresh[key], [...path, key]));
}

function outcomeOf(name: string, present: TenantView | undefined, wanted: TenantView | undefined): Outcome {
  const changes = changesBetween({ ...present, name }, { ...wanted, name });
  const outcome = !wanted ? 'deleted' : !present ? 'created' : changes.length > 0 ? 'changed' : 'unchanged';
  return { name, outcome, changes };
}

/** Deletions come last, and nothing changes before they are confirmed. */
export async function applyFiles(client: RestClient, { file, dryRun, prune, force }: ApplyFlags): Promise<Outcome[]> {
  const wanted = new Map((await readTenantFiles(file)).map((tenant) => [tenant.name, tenant]));
  const present = new Map((await client.listTenants()).map((tenant) => [tenant.name, tenant]));
  const unwanted = prune ? [...present.keys()].filter((name) => !wanted.has(name)) : [];
  const outcomes = [...wanted.keys(), ...unwanted].map((name) => outcomeOf(name, present.get(name), wanted.get(name)));
  if (dryRun) return outcomes;
  if (!force) await confirmDeletion(client, unwanted);
  const due = outcomes.filter(({ outcome }) => outcome !== 'unchanged');
  for (const [index, { name }] of due.entries()) {
    const tenant = wanted.get(name);
    try {
      await (tenant ? client.putTenant(name, tenant) : client.deleteTenant(name));
    } catch (cause) {
      const progress = index === 0 ? 'nothing was changed' : 'only the tenants before it were applied';
      throw new VerbwayError('conflict', `tenant ${name}: ${messageOf(cause)} (${progress})`, { cause });
    }
  }
  return outcomes;
}

export function formatOutcomes(outcomes: Outcome[], { dryRun }: ApplyFlags): string {
  const show = (value: unknown): string => (typeof value === 'string' ? value : (JSON.stringify(value) ?? 'none'));
  return outcomes
    .flatMap(({ name, outcome, changes }) => [
      `tenant ${name} ${outcome}${dryRun ? ' (dry run)' : ''}`,
      ...(dryRun ? changes : []).map((change) => `  ${change.field}: ${show(change.old)} -> ${show(change.new)}`),
    ])
    .map(printable)
    .join('\n');
}
