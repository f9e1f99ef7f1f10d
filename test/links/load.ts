import { startPair } from '../programs/pair.js';
import { eventually, type Scope, type SitePair } from '../support/index.js';

export interface Load {
  /** Bytes flow from the client's host to the server's. */
  pair: SitePair;
  reads?: boolean;
  qps?: number;
}

/** Keeps perftest streaming until the scope ends. What it gives counts the tenant's bytes at the receiving host. */
export async function startLoad(scope: Scope, { pair, reads, qps = 1 }: Load) {
  const { server, client } = pair;
  const counter = `verbway_tenant_${reads ? 'posted' : 'received'}_bytes_total`;
  const count = () => server.router.metric(counter, { tenant: server.options.tenant ?? '' });
  const before = await count();
  const command = `ib_${reads ? 'read' : 'write'}_bw -t 16 -Q 1 -q ${qps} -D 300`.split(' ');
  const ends = await startPair(reads ? { server: client, client: server } : pair, command);
  scope.defer(() => Promise.all([ends.client.stop('SIGKILL'), ends.server.stop('SIGKILL')]));
  await eventually(async () => (await count()) > before + 1e6, 60_000);
  return count;
}
