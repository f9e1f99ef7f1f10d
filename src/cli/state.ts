import type { Command } from 'commander';
import { quote, VerbwayError } from '../common/errors.js';
import type { StatusView } from '../common/report-schemas.js';
import { type RestClient, route } from '../common/rest-client.js';
import type { ImportOutcome, MissingTenantView, SavedState } from '../common/state-schemas.js';
import { enforceableSpec } from '../common/stored-tenant.js';
import { addConnectionOptions, connect } from './connection.js';
import { formatTable, print, printable } from './output.js';
import { readStateFile, writeStateFile } from './state-file.js';

/** Entries in one call, so that each is answered long before the client gives up. */
const IMPORT_BATCH = 100;

interface ImportFlags {
  replace?: boolean;
  dryRun?: boolean;
}

function listMissing(client: RestClient): Promise<MissingTenantView[]> {
  return client.get('/v1/missing-tenants');
}

function formatMissing(tenants: MissingTenantView[]): string {
  return formatTable(tenants, {
    TENANT: ({ name }) => name,
    SUSPENDED: ({ endpoints }) => endpoints.map(({ id, name }) => name ?? id).join(','),
    'LAST SETTINGS': ({ lastSpec }) => (lastSpec ? JSON.stringify(lastSpec) : 'unknown'),
  });
}

function formatOutcomes(outcomes: ImportOutcome[], dryRun = false): string {
  const lines = outcomes.map(({ kind, name, outcome }) => `${kind} ${name} ${outcome}${dryRun ? ' (dry run)' : ''}`);
  return lines.join('\n') || 'the file holds no tenant or endpoint';
}

async function warnOfGaps(client: RestClient, state: SavedState): Promise<void> {
  const { store } = await client.get<StatusView>('/v1/status');
  if (!store.reachable)
    console.error(`the ${store.kind} store does not answer: tenants are as the router last saw them`);
  for (const { name, ...spec } of state.tenants) {
    const { fault } = enforceableSpec(spec);
    if (fault)
      console.error(printable(`tenant ${name} is invalid in the store, so correct it before an import: ${fault}`));
  }
  for (const { name, lastSpec } of await listMissing(client)) {
    const saved = lastSpec ? 'its last known settings were exported' : 'add its settings to the file before an import';
    console.error(`tenant ${name} is missing from the store: ${saved}`);
  }
}

async function importState(
  client: RestClient,
  state: SavedState,
  { replace = false, dryRun }: ImportFlags,
): Promise<ImportOutcome[]> {
  const send = async (part: SavedState, checkOnly: boolean): Promise<ImportOutcome[]> =>
    (await client.send<ImportOutcome[]>('POST', `/v1/state?dryRun=${checkOnly}&replace=${replace}`, part)).body;
  const outcomes = await send(state, true);
  if (dryRun) return outcomes;
  for (const list of ['tenants', 'endpoints'] as const) {
    for (let start = 0; start < state[list].length; start += IMPORT_BATCH) {
      await send(
        { ...state, tenants: [], endpoints: [], [list]: state[list].slice(start, start + IMPORT_BATCH) },
        false,
      );
    }
  }
  return outcomes;
}

export function define(command: Command): void {
  addConnectionOptions(command);

  command
    .command('export <file>')
    .description("save every tenant and this router's lasting endpoints; - is standard output")
    .action(async (file: string) => {
      const { client, flags } = connect(command);
      const state = await client.get<SavedState>('/v1/state');
      await warnOfGaps(client, state);
      await writeStateFile(file, state);
      if (file === '-' || file === '/dev/stdout') return;
      const [tenants, endpoints] = [state.tenants.length, state.endpoints.length];
      print(flags, { file, tenants, endpoints }, () => `saved to ${file}: tenants ${tenants}, endpoints ${endpoints}`);
    });

  command
    .command('import <file>')
    .description('add what an export holds, after checking all of it; - is standard input')
    .option('--replace', 'overwrite tenants and endpoints that exist with other settings')
    .option('--dry-run', 'check the file and say what would change')
    .action(async (file: string, given: ImportFlags) => {
      const { client, flags } = connect(command);
      const outcomes = await importState(client, await readStateFile(file), given);
      print(flags, outcomes, () => formatOutcomes(outcomes, given.dryRun));
    });

  command
    .command('missing')
    .description('list the tenants that the store has lost, and their suspended endpoints')
    .action(async () => {
      const { client, flags } = connect(command);
      print(flags, await listMissing(client), formatMissing);
    });

  command
    .command('restore <tenant>')
    .description('put a missing tenant back in the store, with its last known settings')
    .action(async (name: string) => {
      const { client, flags } = connect(command);
      const missing = (await listMissing(client)).find((tenant) => tenant.name === name);
      if (!missing) throw new VerbwayError('not-found', `this router is not missing a tenant ${quote(name)}`);
      if (!missing.lastSpec) {
        const message = `this router has no copy of tenant ${name}: import a backup, or use "verbway tenant set"`;
        throw new VerbwayError('not-found', message);
      }
      await client.send('PUT', route`/v1/tenants/${name}`, missing.lastSpec, { 'if-none-match': '*' });
      print(flags, { name, outcome: 'restored' }, () => `tenant ${name} restored`);
    });

  command
    .command('forget <tenant>')
    .description("drop this router's copy of a missing tenant, and delete its suspended endpoints")
    .action(async (name: string) => {
      const { client, flags } = connect(command);
      await client.send('DELETE', route`/v1/missing-tenants/${name}`);
      print(flags, { name, outcome: 'forgotten' }, () => `tenant ${name} forgotten`);
    });
}
