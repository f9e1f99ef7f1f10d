import { beforeAll, expect, it } from 'vitest';
import { inTime } from '../cluster.js';
import { type Cases, endpointsOf, PING, ping } from '../installation.js';
import { container, Pod, podSpec, RESOURCE } from '../pods.js';

export default ((shared) => {
  let late: Promise<Pod>;

  // kubelet publishes the address only after the hook, as it would after a slow pull. Other cases run meanwhile.
  beforeAll(() => {
    const slow = { lifecycle: { postStart: { exec: { command: ['sleep', '33'] } } }, resources: {} };
    const containers = [
      container('main', 'ibv_devinfo -v; echo status $?; sleep 86400'),
      container('slow', undefined, slow),
    ];
    late = Pod.create(shared.cluster, shared.second, 'team/late', { containers });
    late.catch(() => {});
  });

  it('refuses a pod that asks for more than its share of the devices, over all its containers', async () => {
    const asking = (count?: number | string) =>
      container(`c${count}`, undefined, { resources: count ? { limits: { [RESOURCE]: count } } : {} });
    const pods = Object.entries({
      plain: { containers: [asking()] },
      most: { containers: [asking(899), asking(1), asking()] },
      suffix: { containers: [asking('1k')] },
      split: { containers: [asking(900)], initContainers: [{ ...asking(1), restartPolicy: 'Always' }] },
    }).map(([name, spec]) => ({
      apiVersion: 'v1',
      kind: 'Pod',
      metadata: { name, namespace: 'team' },
      spec: podSpec(shared.first, spec),
    }));
    expect((await shared.cluster.admitted(pods)).map(({ metadata }) => metadata.name)).toEqual(['plain', 'most']);
  });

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

  it("shows a pod on the host's network the node's interfaces and address", async () => {
    const pod = await Pod.create(shared.cluster, shared.first, 'team/outside', { hostNetwork: true });
    const output = await pod.exec('cat /sys/class/net/eth0/mtu && ibv_devinfo -v').succeeded();
    expect(output).toMatch(new RegExp(`^1500\n[^]*::ffff:${shared.first.namespace.address},`));
    await pod.delete();
  });

  it('gives a container only mounts that can have their ids mapped, as hostUsers: false needs', async () => {
    const mountinfo = await shared.server.exec('cat /proc/self/mountinfo').succeeded();
    const ours = mountinfo.split('\n').filter((line) => /^(\S+ ){4}\S*(verbway|infiniband|class|preload)/.test(line));
    expect(ours.length).toBeGreaterThanOrEqual(4);
    expect(ours.filter((line) => !line.includes(' - tmpfs '))).toEqual([]);
  });

  it('keeps a program waiting for as long as its address is not published', async () => {
    const pod = await late;
    const output = await inTime(async () => /.*status \d+/s.exec(await pod.logs())?.[0] ?? false);
    expect(output).toMatch(new RegExp(`::ffff:${pod.ip},[^]*status 0`));
    await pod.delete();
  });
}) satisfies Cases;
