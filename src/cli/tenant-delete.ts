import { type RestClient, route } from '../common/rest-client.js';
import type { TenantHostView } from '../common/schemas.js';
import { confirm } from './confirm.js';
import { formatTable } from './output.js';

function formatHosts(hosts: TenantHostView[]): string {
  return formatTable(hosts, {
    HOST: ({ host }) => host,
    ENDPOINTS: ({ holds }) => holds?.endpoints,
    ATTACHED: ({ holds }) => holds?.attachments,
    QPS: ({ holds, error }) => holds?.qps ?? `no answer: ${error}`,
  });
}

/** Asks once, if any of them has an endpoint or may have one. */
export async function confirmDeletion(client: RestClient, names: string[]): Promise<void> {
  const inUse = new Map<string, string>();
  for (const name of names) {
    const hosts = await client.get<TenantHostView[]>(route`/v1/tenants/${name}/hosts`);
    const situation = `deleting tenant ${name} deletes its endpoints, and cuts off what is attached to them:`;
    if (hosts.length > 0) inUse.set(name, `${situation}\n${formatHosts(hosts)}`);
  }
  if (inUse.size > 0) await confirm([...inUse.values()].join('\n'), `Delete ${[...inUse.keys()].join(', ')}?`);
}
