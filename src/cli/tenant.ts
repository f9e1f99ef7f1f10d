import type { Command } from 'commander';
import type { UsageView } from '../common/report-schemas.js';
import { route } from '../common/rest-client.js';
import type { TenantView } from '../common/schemas.js';
import { formatSize } from '../common/units.js';
import { ALL_HOSTS, answered, askAllHosts } from './all-hosts.js';
import { addConnectionOptions, connect } from './connection.js';
import { append, collect, NONE } from './flag-values.js';
import { type Cell, formatRows, formatTable, print } from './output.js';
import type { ApplyFlags } from './tenant-apply.js';
import { confirmDeletion } from './tenant-delete.js';
import { type SetFlags, setTenant } from './tenant-set.js';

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

function amount(resource: string, value = 0): Cell {
  return /Bytes$/.test(resource) ? formatSize(value) : value;
}

function formatUsage({ used, limits }: UsageView): string {
  return formatTable(Object.keys(used), {
    RESOURCE: (resource) => resource,
    USED: (resource) => amount(resource, used[resource]),
    LIMIT: (resource) => amount(resource, limits[resource]),
  });
}

/** A quota holds for each host, so the sum has none. Hosts where the tenant uses nothing are left out. */
function formatUsageOfHosts(hosts: { host: string; view: UsageView }[]): string {
  const busy = hosts.filter(({ view }) => Object.values(view.used).some(Boolean));
  const sum = (resource: string): number => busy.reduce((total, { view }) => total + (view.used[resource] ?? 0), 0);
  const limits = hosts[0]?.view.limits ?? {};
  const resources = Object.keys(limits).filter((resource) => busy.length === 0 || sum(resource) > 0);
  const row = (title: string, of: (resource: string) => number | undefined): Cell[] => [
    title,
    ...resources.map((resource) => amount(resource, of(resource))),
  ];
  return formatRows([
    ['HOST', ...resources],
    ...busy.map(({ host, view }) => row(host, (resource) => view.used[resource])),
    row('(total)', sum),
    row('(limit on each)', (resource) => limits[resource]),
  ]);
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
    .option(...ALL_HOSTS)
    .action(async (name: string, { all }: { all?: boolean }) => {
      const { client, flags } = connect(command);
      if (all) {
        const hosts = answered(await askAllHosts<UsageView>(client, route`tenants/${name}/usage`));
        return print(
          flags,
          hosts.map(({ host, view }) => ({ host, ...view })),
          () => formatUsageOfHosts(hosts),
        );
      }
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
    .option('--dry-run', 'check the files, and show the old and new value of each setting that would change')
    .option('--prune', 'delete every tenant that the files lack; asks first if one has endpoints')
    .option('--force', 'do not ask')
    .action(async (given: ApplyFlags) => {
      const { client, flags } = connect(command);
      const { applyFiles, formatOutcomes } = await import('./tenant-apply.js');
      print(flags, await applyFiles(client, given), (outcomes) => formatOutcomes(outcomes, given));
    });

  command
    .command('delete <name>')
    .alias('rm')
    .description('delete a tenant with its endpoints, on every host; asks first if it has any')
    .option('--force', 'do not ask')
    .action(async (name: string, { force }: { force?: boolean }) => {
      const { client, flags } = connect(command);
      if (!force) await confirmDeletion(client, [name]);
      await client.deleteTenant(name);
      print(flags, { name, outcome: 'deleted' }, () => `tenant ${name} deleted`);
    });
}
