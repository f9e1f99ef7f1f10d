import type { Command } from 'commander';
import type { HostView, StatusView } from '../common/report-schemas.js';
import { formatRoundTrip } from '../common/round-trip.js';
import { addConnectionOptions, connect } from './connection.js';
import { formatAge, formatTable, print } from './output.js';

function stateOf({ status, error, link = [] }: HostView): string {
  if (!status) return `unreachable: ${error}`;
  const [used, unused] = link;
  if (used?.error !== undefined) return `no link: ${used.error}`;
  if (status.draining) return 'draining';
  if (!status.store.reachable) return 'no store';
  return unused?.error === undefined ? 'ready' : `ready, but no link from ${unused.from}: ${unused.error}`;
}

function formatRouters(hosts: HostView[]): string {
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

/** Among all routers, only the pairs that have links. */
function formatHosts(hosts: HostView[]): string {
  const pairs = hosts.flatMap(({ id, status }) =>
    (status?.peers ?? []).filter(({ state }) => hosts.length === 1 || state !== 'idle').map((peer) => ({ id, peer })),
  );
  if (pairs.length === 0) return formatRouters(hosts);
  const links = formatTable(pairs, {
    HOST: ({ id }) => id,
    PEER: ({ peer }) => peer.host,
    LINKS: ({ peer }) => peer.links,
    CARRIER: ({ peer }) => peer.carriers.join(',') || undefined,
    'ROUND TRIP': ({ peer }) => peer.roundTripSeconds && formatRoundTrip(peer.roundTripSeconds),
    RECONNECTIONS: ({ peer }) => peer.reconnections,
    STATE: ({ peer }) => (peer.error === undefined ? peer.state : `${peer.state}: ${peer.error}`),
  });
  return `${formatRouters(hosts)}\n\n${links}`;
}

export function define(command: Command): void {
  addConnectionOptions(command)
    .option('-a, --all', 'ask every router of the cluster, and try the link to each')
    .action(async ({ all }: { all?: boolean }) => {
      const { client, flags } = connect(command);
      if (all) return print(flags, await client.get<HostView[]>('/v1/hosts'), formatHosts);
      const status = await client.get<StatusView>('/v1/status');
      print(flags, status, () => formatHosts([{ id: status.host, version: status.version, status }]));
    });
}
