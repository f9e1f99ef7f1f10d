import type { Command } from 'commander';
import { hasCode } from '../common/errors.js';
import { DEFAULT_TENANT } from '../common/limits.js';
import type { EndpointsView, QpView, RefusalView } from '../common/report-schemas.js';
import { type RestClient, route } from '../common/rest-client.js';
import type { EndpointView, MemoryMode } from '../common/schemas.js';
import type { MissingTenantView } from '../common/state-schemas.js';
import { workloadOf } from '../common/workload.js';
import { ALL_HOSTS, answered, askAllHosts } from './all-hosts.js';
import { confirm } from './confirm.js';
import { addConnectionOptions, connect } from './connection.js';
import { memoryOption } from './endpoint-options.js';
import { findFailures, formatFailures, formatRefusals } from './failures.js';
import { append, collect, keyValuePairs, NONE, numberOrNone, textOrNone } from './flag-values.js';
import { formatAge, formatQpNumber, formatRows, formatTable, print } from './output.js';

interface LimitFlags {
  rateLimit?: string;
  messageRate?: string;
}

interface CreateFlags extends LimitFlags {
  tenant: string;
  ip?: string[];
  deviceName?: string;
  memory?: MemoryMode;
  label?: string[];
}

function formatEndpoints(endpoints: EndpointView[], withHosts = false): string {
  return formatTable(endpoints, {
    ...(withHosts && { HOST: ({ host }: EndpointView) => host }),
    ID: ({ id }) => id,
    NAME: ({ name }) => name,
    TENANT: ({ tenant }) => tenant,
    ADDRESSES: ({ addresses }) => addresses.join(','),
    DEVICE: ({ deviceName }) => deviceName,
    MEMORY: ({ memory }) => memory,
    PATH: ({ dataPath }) => dataPath,
    RATE: ({ qos }) => qos.rateLimit,
    'MSG/S': ({ qos }) => qos.messageRate,
    AGE: ({ createdAt }) => formatAge(createdAt),
    WORKLOAD: workloadOf,
  });
}

function formatEndpoint(endpoint: EndpointView): string {
  const labels = Object.entries(endpoint.labels);
  const table = formatEndpoints([endpoint]);
  return labels.length === 0 ? table : `${table}\n\n${formatRows([['LABEL', 'VALUE'], ...labels])}`;
}

function formatQps(qps: QpView[]): string {
  return formatTable(qps, {
    QP: ({ qpNum }) => formatQpNumber(qpNum),
    TYPE: ({ type }) => type,
    STATE: ({ state }) => state,
    PATH: ({ path }) => path,
    CLIENT: ({ client }) => client,
    PEER: ({ peer }) => peer && `${peer.tenant}/${peer.address}`,
    'PEER QP': ({ peer }) => peer && formatQpNumber(peer.qpNum),
  });
}

function addLimitOptions(command: Command): Command {
  return command
    .option('--rate-limit <rate>', "a cap within its tenant's, such as 1Gbps")
    .option('--message-rate <n>', 'a cap on its operations a second');
}

/** `cleared` stands for a limit that is given as "none". */
function limitsOf({ rateLimit, messageRate }: LimitFlags, cleared?: null): unknown {
  return {
    rateLimit: rateLimit === undefined ? undefined : (textOrNone(rateLimit) ?? cleared),
    messageRate: messageRate === undefined ? undefined : (numberOrNone(messageRate) ?? cleared),
  };
}

async function confirmDeletion(client: RestClient, idOrName: string): Promise<void> {
  // Attachments are not shown over TCP, and a suspended endpoint has no QPs to list.
  const noneIfHidden = (error: unknown): never[] => {
    if (hasCode(error, 'forbidden') || hasCode(error, 'not-found')) return [];
    throw error;
  };
  const qps = await client.get<QpView[]>(route`/v1/endpoints/${idOrName}/qps`).catch(noneIfHidden);
  const attachments = await client.listAttachments().catch(noneIfHidden);
  const containers = attachments.filter(({ endpoint }) => [endpoint?.id, endpoint?.name].includes(idOrName));
  const uses = Object.entries({ containers, QPs: qps }).filter(([, items]) => items.length > 0);
  if (uses.length === 0) return;
  const counts = uses.map(([what, items]) => `${what}: ${items.length}`).join(', ');
  await confirm(`endpoint ${idOrName} is in use (${counts})`, 'Delete it and cut them off?');
}

export function define(command: Command): void {
  addConnectionOptions(command);

  command
    .command('list', { isDefault: true })
    .alias('ls')
    .description("list this router's endpoints")
    .option('--tenant <name>', "only this tenant's")
    .option(...ALL_HOSTS)
    .action(async ({ tenant, all }: { tenant?: string; all?: boolean }) => {
      const { client, flags } = connect(command);
      if (all) {
        const hosts = answered(await askAllHosts<EndpointsView>(client, 'endpoints', { tenant }));
        const endpoints = hosts.flatMap(({ host, view }) => view.endpoints.map((endpoint) => ({ ...endpoint, host })));
        return print(flags, endpoints, () => formatEndpoints(endpoints, true));
      }
      print(flags, await client.listEndpoints(tenant), formatEndpoints);
      // Only a hint, which a router of an earlier release cannot give.
      const missing = await client.get<MissingTenantView[]>('/v1/missing-tenants').catch(() => []);
      const suspended = missing.flatMap(({ name, endpoints }) => ((tenant ?? name) === name ? endpoints : []));
      if (suspended.length > 0) console.error(`${suspended.length} suspended, not listed: see "verbway state missing"`);
    });

  command
    .command('get <endpoint>')
    .description('show an endpoint, by id or name')
    .action(async (id: string) => {
      const { client, flags } = connect(command);
      print(flags, await client.getEndpoint(id), formatEndpoint);
    });

  addLimitOptions(command.command('create <name>'))
    .description('create a named endpoint, which stays until it is deleted')
    .option('--tenant <name>', 'its tenant', DEFAULT_TENANT)
    .option('--ip <addr>', 'an overlay address, repeatable (default: loopback only)', collect)
    .option('--device-name <name>', "the device's name (default: vway0)")
    .addOption(memoryOption())
    .option('--label <key=value>', 'a note, repeatable', append)
    .action(async (name: string, given: CreateFlags) => {
      const { client, flags } = connect(command);
      const { tenant, ip: addresses, deviceName, memory } = given;
      const labels = Object.fromEntries(keyValuePairs('--label', given.label));
      const spec = { tenant, addresses, deviceName, memory, labels, qos: limitsOf(given) };
      const reply = await client.send<EndpointView>('PUT', route`/v1/endpoints/${name}`, spec, {
        'if-none-match': '*',
      });
      print(flags, reply.body, formatEndpoint);
    });

  addLimitOptions(command.command('set <endpoint>'))
    .description(`change an endpoint's own limits; the value "${NONE}" clears one`)
    .action(async (id: string, given: LimitFlags) => {
      const { client, flags } = connect(command);
      await client.send('PATCH', route`/v1/endpoints/${id}/qos`, limitsOf(given, null));
      print(flags, await client.getEndpoint(id), formatEndpoint);
    });

  command
    .command('delete <endpoint>')
    .alias('rm')
    .description('delete an endpoint and cut its clients off; asks first if it has any')
    .option('--force', 'do not ask')
    .action(async (id: string, { force }: { force?: boolean }) => {
      const { client, flags } = connect(command);
      if (!force) await confirmDeletion(client, id);
      await client.deleteEndpoint(id);
      print(flags, { id, outcome: 'deleted' }, () => `endpoint ${id} deleted`);
    });

  command
    .command('qps <endpoint>')
    .description("list an endpoint's queue pairs, with state, path and peer")
    .action(async (id: string) => {
      const { client, flags } = connect(command);
      print(flags, await client.get<QpView[]>(route`/v1/endpoints/${id}/qps`), formatQps);
    });

  command
    .command('failures [endpoint]')
    .description('show failed QPs with their causes, errors and refusals, also of jobs that ended in the last day')
    .option('--tenant <name>', "only this tenant's")
    .option(...ALL_HOSTS)
    .action(async (endpoint: string | undefined, { tenant, all = false }: { tenant?: string; all?: boolean }) => {
      const { client, flags } = connect(command);
      print(flags, await findFailures(client, { tenant, endpoint }, all), formatFailures);
    });

  command
    .command('refusals <endpoint>')
    .description("show an endpoint's latest refused calls, with the reasons")
    .action(async (id: string) => {
      const { client, flags } = connect(command);
      print(flags, await client.get<RefusalView[]>(route`/v1/endpoints/${id}/refusals`), formatRefusals);
    });
}
