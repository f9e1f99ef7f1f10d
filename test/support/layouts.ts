import { namespacePair } from './network.js';
import { Router, type RouterOptions, type RunOptions, Site } from './router.js';
import type { Scope } from './scope.js';

export interface SitePair {
  server: Site;
  client: Site;
}

/** Two containers on a veth, served by one router. */
export async function oneHost(scope: Scope, options?: RouterOptions): Promise<SitePair & { router: Router }> {
  const router = await Router.start(scope, options);
  const [server, client] = await namespacePair(scope);
  return { router, server: new Site(router, server), client: new Site(router, client) };
}

/** The same two sites, with other options for `verbway run`. */
export function pairWith(pair: SitePair, options: RunOptions): SitePair {
  return { server: pair.server.with(options), client: pair.client.with(options) };
}
