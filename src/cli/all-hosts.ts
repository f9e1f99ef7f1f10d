import type { OfHost } from '../common/report-schemas.js';
import type { RestClient } from '../common/rest-client.js';
import { printable } from './output.js';

export const ALL_HOSTS = ['-a, --all', 'ask every router of the cluster'] as const;

/** Those that did not answer are named on standard error, and the command then ends with 1. */
export function answered<View>(parts: OfHost<View>[]): { host: string; view: View }[] {
  for (const { host, error } of parts) {
    if (error === undefined) continue;
    console.error(`verbway: ${printable(`${host} is left out: ${error}`)}`);
    process.exitCode = 1;
  }
  return parts.flatMap(({ host, view }) => (view === undefined ? [] : [{ host, view }]));
}

/** `path` is what follows /v1/cluster/. */
export function askAllHosts<View>(
  client: RestClient,
  path: string,
  query: Record<string, string | undefined> = {},
): Promise<OfHost<View>[]> {
  return client.get(`/v1/cluster/${path}${queryOf(query)}`);
}

export function queryOf(query: Record<string, string | undefined>): string {
  const given = Object.entries(query).filter((entry): entry is [string, string] => entry[1] !== undefined);
  return given.length === 0 ? '' : `?${new URLSearchParams(given)}`;
}
