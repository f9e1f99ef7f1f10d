import { expect, it } from 'vitest';
import { LISTENING } from '../../programs/stock-aid.js';
import { inTime, tenant } from '../cluster.js';
import { AIDED, type Cases, ping } from '../installation.js';
import { container, metric, Pod, rest } from '../pods.js';

export default ((shared) => {
  it('leaves running traffic alone through restarts of kubelet and the agent, and a rolling upgrade', async () => {
    const { cluster, first, client } = shared;
    // The server is the pod's own process, since `kubectl exec` would not survive its kubelet.
    const command = `${AIDED} rping -V -s -a 0.0.0.0`;
    const lasting = await Pod.create(cluster, first, 'team/lasting', { containers: [container('main', command)] });
    await cluster.apply(tenant('team', { qos: { messageRate: 200 } }));
    const operations = () => metric(first, 'verbway_tenant_operations_total', 'team');
    const idle = await operations();
    await inTime(async () => (await lasting.logs()).includes(LISTENING));
    const caller = client.exec(`rping -V -a ${lasting.ip} -c`);
    await inTime(async () => (await operations()) > idle);
    const advances = async () => {
      const before = await operations();
      await inTime(async () => (await operations()) > before + 10 || caller.status !== undefined);
      expect([caller.status, caller.output]).toEqual([undefined, '']);
    };
    await advances();
    const daemon = await shared.daemonOn(first);
    const agent = ['-n', 'verbway', daemon.metadata.name, '-c', 'agent'];
    const registrations = async () =>
      (await cluster.kubectl('logs', ...agent)).split('registered with kubelet').length - 1;

    const before = await registrations();
    await first.restartKubelet();
    await inTime(async () => (await registrations()) > before);
    await advances();

    const restarts = async () =>
      (await shared.daemonOn(first)).status.containerStatuses.map((each) => each.restartCount);
    const [agentRestarts, routerRestarts] = await restarts();
    await cluster.start('kubectl', ['exec', ...agent, '--', 'sh', '-c', 'kill 1']).finished();
    await inTime(async () => expect(await restarts()).toEqual([agentRestarts + 1, routerRestarts]));
    await advances();

    const uids = async () => (await shared.daemons()).map(({ metadata }) => metadata.uid);
    const former = await uids();
    await shared.install('--set=logLevel=debug');
    await inTime(async () => expect((await uids()).filter((uid) => !former.includes(uid))).toHaveLength(2));
    await shared.ready();
    await ping(await Pod.create(cluster, first, 'team/newcomer'), client);
    await advances();
    await lasting.delete();
    await cluster.apply(tenant('team', {}));
  });

  it('withdraws the devices while the router cannot serve, and serves running pods again after its restart', async () => {
    const { cluster, second, server, client } = shared;
    await rest(second, '/v1/drain', 'PUT', { draining: true });
    await inTime(async () => expect(await shared.allocatable(second)).toBe('0'));
    const { metadata } = await shared.daemonOn(second);
    await cluster.kubectl('delete', 'pod', '-n', 'verbway', metadata.name);
    await shared.ready();
    await ping(server, client);
  });
}) satisfies Cases;
