/** `verbway endpoint failures`. */
import type { EndpointFailures, FailuresView, RefusalView } from '../common/report-schemas.js';
import type { RestClient } from '../common/rest-client.js';
import { answered, askAllHosts, queryOf } from './all-hosts.js';
import { formatAge, formatQpNumber, formatTable, printable } from './output.js';

type Found = EndpointFailures & { host?: string };

export async function findFailures(
  client: RestClient,
  query: { tenant: string | undefined; endpoint: string | undefined },
  onAllHosts: boolean,
): Promise<Found[]> {
  if (!onAllHosts) return (await client.get<FailuresView>(`/v1/failures${queryOf(query)}`)).endpoints;
  const hosts = answered(await askAllHosts<FailuresView>(client, 'failures', query));
  return hosts.flatMap(({ host, view }) => view.endpoints.map((endpoint) => ({ ...endpoint, host })));
}

export function formatRefusals(refusals: RefusalView[]): string {
  return formatTable(refusals, {
    AGE: ({ time }) => formatAge(time),
    COUNT: ({ count }) => count,
    COMMAND: ({ command }) => command,
    ERRNO: ({ errno }) => errno,
    REASON: ({ message, reason }) => message || reason,
  });
}

function formatOne({ id, name, tenant, addresses, workload = name, host, endedAt, ...found }: Found): string {
  const title = [
    id,
    workload,
    `${tenant}/${addresses[0]}`,
    host && `on ${host}`,
    endedAt && `ended ${formatAge(endedAt)} ago`,
  ];
  const errors = Object.entries(found.errors).map(([status, count]) => `${count} ${status}`);
  const qps = formatTable(found.failedQps, {
    AGE: ({ time }) => formatAge(time),
    PEER: ({ peer }) => peer,
    CAUSE: ({ cause }) => cause,
    'FAILED QPS': ({ qpNums, count }) =>
      qpNums.map(formatQpNumber).join(',') + (count > qpNums.length ? ` and ${count - qpNums.length} more` : ''),
  });
  // The table of QPs says the same.
  const refusals = found.refusals.filter(({ reason }) => reason !== 'qp_error');
  return [
    printable(title.filter(Boolean).join(', ')),
    errors.length > 0 && printable(`error completions: ${errors.join(', ')}`),
    found.failedQps.length > 0 && qps,
    refusals.length > 0 && formatRefusals(refusals),
  ]
    .filter(Boolean)
    .join('\n');
}

export function formatFailures(found: Found[]): string {
  return found.map(formatOne).join('\n\n') || 'no failure is on record';
}
