import type { Command } from 'commander';
import { DEFAULT_TENANT } from '../common/limits.js';
import type { QpView, RefusalView } from '../common/report-schemas.js';
import { route } from '../common/rest-client.js';
import type { EndpointQos, EndpointView, MemoryMode } from '../common/schemas.js';
import type { MissingTenantView } from '../common/state-schemas.js';
import { addConnectionOptions, connect } from './connection.js';
import { edit } from './edit.js';
import { memoryOption } from './endpoint-options.js';
import { collect, keyValuePairs, NONE, numberOrNone, textOrNone } from './flag-values.js';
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

function formatEndpoints(endpoints: EndpointView[]): string {
  return formatTable(endpoints, {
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
    CLIENT: ({ client }) => client,
    PEER: ({ peer }) => peer && `${peer.tenant}/${peer.address}`,
    'PEER QP': ({ peer }) => peer && formatQpNumber(peer.qpNum),
  });
}

function formatRefusals(refusals: RefusalView[]): string {
  return formatTable(refusals, {
    AGE: ({ time }) => formatAge(time),
    COUNT: ({ count }) => count,
    COMMAND: ({ command }) => command,
    ERRNO: ({ errno }) => errno,
    REASON: ({ message, reason }) => message || reason,
  });
}

function addLimitOptions(command: Command): Command {
  return command
    .option('--rate-limit <rate>', "a cap within its tenant's, such as 1Gbps")
    .option('--message-rate <n>', 'a cap on its operations a second');
}

function withLimits(qos: EndpointQos, { rateLimit, messageRate }: LimitFlags): unknown {
  return {
    rateLimit: rateLimit === undefined ? qos.rateLimit : textOrNone(rateLimit),
    messageRate: messageRate === undefined ? qos.messageRate : numberOrNone(messageRate),
  };
}

export function define(command: Command): void {
  addConnectionOptions(command);

  command
    .command('list', { isDefault: true })
    .alias('ls')
    .description("list this router's endpoints")
    .option('--tenant <name>', "only this tenant's")
    .action(async ({ tenant }: { tenant?: string }) => {
      const { client, flags } = connect(command);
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
    .option('--label <key=value>', 'a note, repeatable', (label, earlier: string[] = []) => [...earlier, label])
    .action(async (name: string, given: CreateFlags) => {
      const { client, flags } = connect(command);
      const { tenant, ip: addresses, deviceName, memory } = given;
      const labels = Object.fromEntries(keyValuePairs('--label', given.label));
      const spec = { tenant, addresses, deviceName, memory, labels, qos: withLimits({}, given) };
      const reply = await client.send<EndpointView>('PUT', route`/v1/endpoints/${name}`, spec, {
        'if-none-match': '*',
      });
      print(flags, reply.body, formatEndpoint);
    });

  addLimitOptions(command.command('set <endpoint>'))
    .description(`change an endpoint's own limits; the value "${NONE}" clears one`)
    .action(async (id: string, given: LimitFlags) => {
      const { client, flags } = connect(command);
      await edit<EndpointQos>(client, route`/v1/endpoints/${id}/qos`, (qos) => withLimits(qos ?? {}, given));
      print(flags, await client.getEndpoint(id), formatEndpoint);
    });

  command
    .command('delete <endpoint>')
    .alias('rm')
    .description('delete an endpoint and cut its clients off')
    .action(async (id: string) => {
      const { client, flags } = connect(command);
      await client.deleteEndpoint(id);
      print(flags, { id, outcome: 'deleted' }, () => `endpoint ${id} deleted`);
    });

  command
    .command('qps <endpoint>')
    .description("list an endpoint's queue pairs, with state and peer")
    .action(async (id: string) => {
      const { client, flags } = connect(command);
      print(flags, await client.get<QpView[]>(route`/v1/endpoints/${id}/qps`), formatQps);
    });

  command
    .command('refusals <endpoint>')
    .description("show an endpoint's latest refused calls, with the reasons")
    .action(async (id: string) => {
      const { client, flags } = connect(command);
      print(flags, await client.get<RefusalView[]>(route`/v1/endpoints/${id}/refusals`), formatRefusals);
    });
}
