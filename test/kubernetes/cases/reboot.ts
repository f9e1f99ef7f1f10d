import { readdirSync } from 'node:fs';
import { expect, it } from 'vitest';
import { inTime } from '../cluster.js';
import { type Cases, ping } from '../installation.js';
import { Pod, podSpec, rest } from '../pods.js';

export default ((shared) => {
  it("has a controller's pod at work again after its node's reboot, and keeps nothing of the old ones", async () => {
    const { cluster, second, server, client } = shared;
    const labels = { app: 'lasting' };
    const template = { metadata: { labels }, spec: podSpec(second, { restartPolicy: 'Always' }) };
    const spec = { selector: { matchLabels: labels }, template };
    await cluster.apply({
      apiVersion: 'apps/v1',
      kind: 'ReplicaSet',
      metadata: { name: 'set', namespace: 'team' },
      spec,
    });
    const running = (sinceMs: number) =>
      inTime(async () => {
        const { items } = await cluster.get('pods', '-n', 'team', '-l', 'app=lasting');
        const startOf = ({ status }) => Date.parse(status.containerStatuses?.[0].state.running?.startedAt);
        return items.find((pod) => pod.status.phase === 'Running' && startOf(pod) >= sinceMs)?.metadata.name ?? false;
      });
    await running(0);

    const rebootMs = Date.now();
    await second.reboot();
    const pod = await new Pod(cluster, second, 'team', await running(rebootMs)).started();
    await shared.ready();
    await ping(server, pod);
    await inTime(async () => {
      expect(await rest(second, '/v1/endpoints')).toMatchObject([{ addresses: pod.addresses }]);
      expect(
        readdirSync(second.path('/var/lib/kubelet/verbway/slots')).filter((name) => !name.includes('.')),
      ).toHaveLength(1);
    });

    await cluster.kubectl('delete', '--wait=false', '-n', 'team', 'replicaset', 'set');
    await client.delete();
    shared.client = await Pod.create(cluster, second, 'team/client');
  });
}) satisfies Cases;
