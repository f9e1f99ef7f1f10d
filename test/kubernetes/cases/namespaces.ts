import { expect, it } from 'vitest';
import { inTime, namespace } from '../cluster.js';
import { type Cases, endpointsOf, TENANT_DEFAULTS } from '../installation.js';
import { Pod } from '../pods.js';

export default ((shared) => {
  it('gives a new namespace a tenant with the default settings, which goes with it', async () => {
    const { cluster, first } = shared;
    await cluster.apply(namespace('brief'));
    const pod = await Pod.create(cluster, first, 'brief/pod');
    await inTime(async () => expect(await endpointsOf(pod)).toMatchObject([{ tenant: 'brief' }]));
    expect((await cluster.get('tenant', 'brief')).spec).toEqual(TENANT_DEFAULTS);
    await cluster.kubectl('delete', 'namespace', 'brief');
    await inTime(() => expect(cluster.get('tenant', 'brief')).rejects.toThrow(/NotFound/));
  });
}) satisfies Cases;
