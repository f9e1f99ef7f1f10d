/** Two hosts on one machine, with a core for each, as the baselines between them have. */
import { ResidentSite, type RunOptions, run, type Scope, Site, twoHosts } from '../support/index.js';

export type Security = 'tls' | 'none';

class PinnedSite extends Site {
  readonly #site: Site;
  readonly #core: string;

  constructor(site: Site, core: string) {
    super(site.router, site.namespace, site.options);
    this.#site = site;
    this.#core = core;
  }

  override with(options: RunOptions) {
    return new PinnedSite(this.#site.with(options), this.#core);
  }

  override start(argv: string[], options?: RunOptions) {
    return this.#site.start(['taskset', '-c', this.#core, ...argv], options);
  }
}

export async function pinnedHosts(scope: Scope, security: Security) {
  const hosts = await twoHosts(scope, { args: ['--link-security', security, '--engine-threads', '1'] });
  const { server, client } = await ResidentSite.pair(hosts);
  for (const [core, { program }] of hosts.routers.entries())
    await run(['taskset', '-apc', `${core}`, `${program.pid}`]);
  return { ...hosts, server: new PinnedSite(server, '0'), client: new PinnedSite(client, '1') };
}
