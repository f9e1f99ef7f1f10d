import { isDeepStrictEqual } from 'node:util';
import type { Command } from 'commander';
import { messageOf, VerbwayError } from '../common/errors.js';
import type { UsageView } from '../common/report-schemas.js';
import { type RestClient, route } from '../common/rest-client.js';
import type { TenantHostView, TenantView } from '../common/schemas.js';
import { formatSize } from '../common/units.js';
import { confirm } from './confirm.js';
import { addConnectionOptions, connect } from './connection.js';
import { append, collect, NONE } from './flag-values.js';
import { formatTable, print } from './output.js';
import { type SetFlags, setTenant } from './tenant-set.js';

interface Outcome {
  name: string;
  outcome: 'created' | 'changed' | 'unchanged';
}

function formatTenants(tenants: TenantView[]): string {
  return formatTable(tenants, {
    NAME: ({ name }) => name,
    RATE: ({ qos }) => qos?.rateLimit,
    'MSG/S': ({ qos }) => qos?.messageRate,
    MIN: ({ qos }) => qos?.minRate,
    INGRESS: ({ qos }) => qos?.ingressRateLimit,
    WEIGHT: ({ qos }) => qos?.weight ?? 1,
    PRIORITY: ({ qos }) => qos?.priority ?? 'bulk',
    DSCP: ({ qos }) => qos?.dscp,
    PATH: ({ dataPath }) => dataPath,
    DIRECT: ({ direct }) => (direct === false ? 'no' : 'yes'),
    PEERS: ({ peers }) => peers?.join(','),
    CIDRS: ({ cidrs }) => cidrs?.join(','),
  });
}

function formatUsage({ used, limits }: UsageView): string {
  const amount = (resource: string, value = 0): string | number =>
    /Bytes$/.test(resource) ? formatSize(value) : value;
  return formatTable(Object.keys(used), {
    RESOURCE: (resource) => resource,
    USED: (resource) => amount(resource, used[resource]),
    LIMIT: (resource) => amount(resource, limits[resource]),
  });
}

function formatHosts(hosts: TenantHostView[]): string {
  return formatTable(hosts, {
    HOST: ({ host }) => host,
    ENDPOINTS: ({ holds }) => holds?.endpoints,
    ATTACHED: ({ holds }) => holds?.attachments,
    QPS: ({ holds, error }) => holds?.qps ?? `no answer: ${error}`,
  });
}

async function confirmDeletion(client: RestClient, name: string): Promise<void> {
  const hosts = await client.get<TenantHostView[]>(route`/v1/tenants/${name}/hosts`);
  if (hosts.length === 0) return;
  const situation = `deleting tenant ${name} deletes its endpoints, and cuts off what is attached to them:`;
  await confirm(`${situation}\n${formatHosts(hosts)}`, `Delete ${name}?`);
}

async function applyFiles(client: RestClient, files: string[], dryRun: boolean): Promise<Outcome[]> {
  const { readTenantFiles } = await import('./tenant-file.js');
  const wanted = await readTenantFiles(files);
  const present = new Map((await client.listTenants()).map((tenant) => [tenant.name, tenant]));
  const outcomes: Outcome[] = [];
  for (const tenant of wanted) {
    const { name } = tenant;
    const unchanged = isDeepStrictEqual(present.get(name), tenant);
    try {
      if (!unchanged && !dryRun) await client.putTenant(name, tenant);
    } catch (cause) {
      const progress = outcomes.length === 0 ? 'nothing was changed' : 'only the tenants before it were applied';
      throw new VerbwayError('conflict', `tenant ${name}: ${messageOf(cause)} (${progress})`, { cause });
    }
    outcomes.push({ name, outcome: unchanged ? 'unchanged' : present.has(name) ? 'changed' : 'created' });
  }
  return outcomes;
}

export function define(command: Command): void {
  addConnectionOptions(command);

  command
    .command('list', { isDefault: true })
    .alias('ls')
    .description('list the tenants')
    .action(async () => {
      const { client, flags } = connect(command);
      print(flags, await client.listTenants(), formatTenants);
    });

  command
    .command('get <name>')
    .description('show a tenant; with --json, in the form that apply reads')
    .action(async (name: string) => {
      const { client, flags } = connect(command);
      const tenant = await client.getTenant(name);
      const usage = await client.get<UsageView>(route`/v1/tenants/${name}/usage`);
      print(flags, tenant, () => `${formatTenants([tenant])}\n\n${formatUsage(usage)}`);
    });

  command
    .command('usage <name>')
    .description("show a tenant's objects on this host against its quota")
    .action(async (name: string) => {
      const { client, flags } = connect(command);
      print(flags, await client.get<UsageView>(route`/v1/tenants/${name}/usage`), formatUsage);
    });

  command
    .command('set <name>')
    .alias('create')
    .description(`create a tenant, or change some of its settings; the value "${NONE}" clears one`)
    .option('--rate-limit <rate>', 'cap on the bytes it posts on each host, such as 10Gbps')
    .option('--message-rate <n>', 'cap on its operations a second on each host')
    .option('--min-rate <rate>', 'what it can send from each host, whatever the others do')
    .option('--ingress-rate-limit <rate>', 'cap on the bytes it receives on each host')
    .option('--weight <n>', 'its share of a busy engine or link, 1 to 1000')
    .option('--priority <class>', 'bulk or latency')
    .option('--dscp <n>', 'marks its traffic on the wire, 0 to 63')
    .option('--quota <key=value>', 'contexts, qps, cqs, mrs, cmIds, registeredBytes or sharedBytes', collect)
    .option('--peers <names>', 'the tenants it may talk to, if they name it too', collect)
    .option('--add-peer <name>', 'add to its peers', collect)
    .option('--remove-peer <name>', 'remove from its peers, which cuts their connections', collect)
    .option('--cidrs <networks>', "the networks that its endpoints' addresses must lie in", collect)
    .option('--data-path <path>', 'soft or nic, for new endpoints')
    .option('--direct <true|false>', 'whether its uncapped processes on one host may bypass the switch')
    .action(async (name: string, changes: SetFlags) => {
      const { client, flags } = connect(command);
      print(flags, await setTenant(client, name, changes), (tenant) => formatTenants([tenant]));
    });

  command
    .command('apply')
    .description('create or replace the tenants in YAML or JSON files')
    .requiredOption('-f, --file <file>', 'a file, or - for standard input; repeatable', append)
    .option('--dry-run', 'check the files and say what would change')
    .action(async ({ file, dryRun = false }: { file: string[]; dryRun?: boolean }) => {
      const { client, flags } = connect(command);
      print(flags, await applyFiles(client, file, dryRun), (outcomes) =>
        outcomes.map(({ name, outcome }) => `tenant ${name} ${outcome}${dryRun ? ' (dry run)' : ''}`).join('\n'),
      );
    });

  command
    .command('delete <name>')
    .alias('rm')
    .description('delete a tenant with its endpoints, on every host; asks first if it has any')
    .option('--force', 'do not ask')
    .action(async (name: string, { force }: { force?: boolean }) => {
      const { client, flags } = connect(command);
      if (!force) await confirmDeletion(client, name);
      await client.deleteTenant(name);
      print(flags, { name, outcome: 'deleted' }, () => `tenant ${name} deleted`);
    });
}
