import { readFileSync } from 'node:fs';
import type { SitePair } from './layouts.js';
import { JOIN_USER, type Namespace } from './network.js';
import { type Router, type RunOptions, Site } from './router.js';

/** A site whose programs all join one `verbway run`, because Node takes longer to start than most of them to run. */
export class ResidentSite extends Site {
  private constructor(
    site: Site,
    private readonly pid: string,
    private readonly tenants: Map<string | undefined, ResidentSite>,
  ) {
    super(site.router, site.namespace, site.options);
  }

  /** Starts one for the default tenant, and one for each of `others`, which `with({ tenant })` then gives. */
  static async create(router: Router, namespace: Namespace, others: string[] = []) {
    const tenants = new Map<string | undefined, ResidentSite>();
    for (const tenant of [undefined, ...others]) {
      const site = new Site(router, namespace, tenant ? { tenant } : {});
      const [, pid] = await site.start(['sh', '-c', 'echo "pid $$"; exec cat']).printed(/pid (\d+)\n/, 300_000);
      tenants.set(tenant, new ResidentSite(site, pid, tenants));
    }
    return tenants.get(undefined) as ResidentSite;
  }

  static async pair({ server, client }: SitePair): Promise<SitePair> {
    const sites = await Promise.all([server, client].map((site) => ResidentSite.create(site.router, site.namespace)));
    return { server: sites[0], client: sites[1] };
  }

  override with(options: RunOptions) {
    return this.tenants.get(options.tenant) ?? super.with(options);
  }

  override start(argv: string[], { env = {} }: RunOptions = {}) {
    const inherited = new Set(Object.entries(process.env).map((entry) => entry.join('=')));
    const resident = readFileSync(`/proc/${this.pid}/environ`, 'utf8').split('\0').filter(Boolean);
    // Only what differs, since a failure shows the whole command.
    const variables = resident.filter((variable) => !inherited.has(variable));
    for (const entry of Object.entries(env)) variables.push(entry.join('='));
    const enter = ['nsenter', `--target=${this.pid}`, ...JOIN_USER, '--net', '--mount', '--wd', '--'];
    return this.namespace.scope.start([...enter, 'env', ...variables, ...argv]);
  }
}
