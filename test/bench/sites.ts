import { oneHost, ResidentSite, type Scope, type SitePair } from '../support/index.js';

/** A cap that is never reached keeps a tenant on the switch. */
export const ON_THE_SWITCH = { qos: { rateLimit: '10000Gbps' } };

/** Two containers of one host, for the default tenant with these settings. Their programs start at once. */
export async function containers(scope: Scope, tenant: object = {}): Promise<SitePair> {
  const { router, server, client } = await oneHost(scope);
  await router.api('PUT', '/v1/tenants/default', tenant);
  return {
    server: await ResidentSite.create(router, server.namespace),
    client: await ResidentSite.create(router, client.namespace),
  };
}
