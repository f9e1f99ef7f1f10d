import { expect, it } from 'vitest';
import { inTime } from '../cluster.js';
import { type Cases, endpointsOf, PING, ping } from '../installation.js';
import { container, Pod, RESOURCE } from '../pods.js';

export default ((shared) => {
  it('serves an init container at once, and a sidecar and two containers on one port space', async () => {
    const { cluster, first } = shared;
    const spec = {
      initContainers: [
        container('init', 'ibv_devinfo -v'),
        container('sidecar', undefined, { restartPolicy: 'Always' }),
      ],
      containers: [container('main'), container('other')],
    };
    const annotations = { 'verbway.dev/device-name': 'mlx5_0', 'verbway.dev/memory': 'mapped' };
    const pod = await Pod.create(cluster, first, 'team/many', spec, { annotations });
    expect(await pod.logs('init')).toMatch(new RegExp(`hca_id:\\s+mlx5_0[^]*::ffff:${pod.ip},`));
    await ping(pod, pod, '127.0.0.1', 'sidecar');
    await ping(pod, pod, pod.ip, 'other');
    expect(await endpointsOf(pod)).toMatchObject([{ memory: 'mapped' }]);
    await pod.delete();
    await inTime(async () => expect(await endpointsOf(pod)).toEqual([]));
  });

  it('carries nothing over to a pod that gets the same address and device id', async () => {
    const { cluster, first, client } = shared;
    // Two pods that each take more than half of the ids must have some in common.
    const greedy = {
      containers: [container('main', undefined, { resources: { limits: { [RESOURCE]: 900 } } })],
    };
    const old = await Pod.create(cluster, first, 'team/old', greedy, {
      annotations: { 'verbway.dev/device-name': 'old0' },
    });
    await ping(old, client);
    await old.delete();
    first.offerNext(old.ip);
    const heir = await Pod.create(cluster, first, 'default/heir', greedy);
    expect(heir.ip).toBe(old.ip);
    expect(await heir.exec('ibv_devinfo').succeeded()).toMatch(/hca_id:\s+vway0/);
    expect(await endpointsOf(heir)).toMatchObject([{ tenant: 'default' }]);
    expect(await endpointsOf(old)).toEqual([]);
    expect((await client.exec(`${PING} -c -a ${heir.ip}`).finished()).output).toMatch(/ADDR_ERROR/);
    await heir.delete();
    await inTime(async () =>
      expect(await cluster.kubectl('get', 'overlayaddresses', '-A')).not.toContain(`${heir.ip} `),
    );
  });
}) satisfies Cases;
