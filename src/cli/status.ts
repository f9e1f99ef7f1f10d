import type { Command } from 'commander';
import type { HostView, StatusView } from '../common/report-schemas.js';
import { addConnectionOptions, connect } from './connection.js';
import { formatAge, formatTable, print } from './output.js';

function stateOf({ status, error }: HostView): string {
  if (!status) return `unreachable: ${error}`;
  if (status.draining) return 'draining';
  return status.store.reachable ? 'ready' : 'no store';
}

function formatHosts(hosts: HostView[]): string {
  return formatTable(hosts, {
    HOST: ({ id }) => id,
    VERSION: ({ version }) => version,
    BACKEND: ({ status }) => status?.backend,
    STORE: ({ status }) => status?.store.kind,
    UP: ({ status }) => status && formatAge(status.startedAt),
    TENANTS: ({ status }) => status?.tenants,
    ENDPOINTS: ({ status }) => status?.endpoints,
    CLIENTS: ({ status }) => status?.clients,
    QPS: ({ status }) => status?.qps,
    STATE: stateOf,
  });
}

export function define(command: Command): void {
  addConnectionOptions(command)
    .option('-a, --all', 'ask every router of the cluster')
    .action(async ({ all }: { all?: boolean }) => {
      const { client, flags } = connect(command);
      if (all) return print(flags, await client.get<HostView[]>('/v1/hosts'), formatHosts);
      const status = await client.get<StatusView>('/v1/status');
      print(flags, status, () => formatHosts([{ id: status.host, version: status.version, status }]));
    });
}
