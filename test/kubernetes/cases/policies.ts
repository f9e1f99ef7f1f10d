import { afterAll, beforeAll } from 'vitest';
import { built } from '../../support/index.js';
import { namespace } from '../cluster.js';
import type { Cases } from '../installation.js';
import { container, Pod, rest } from '../pods.js';
import { PEERED, PODS, policyCases, type Stage } from '../policy-table.js';
import { Probe } from '../probe.js';

export default ((shared) => {
  const stage: Stage = {
    get cluster() {
      return shared.cluster;
    },
    probes: {},
    rest: (node, path) => rest(shared.cluster.nodes[node], path),
    relabel: (pod, app) => shared.cluster.kubectl('label', '--overwrite', '-n', 'shop', 'pod', pod, `app=${app}`),
  };

  beforeAll(async () => {
    const { cluster } = shared;
    await cluster.apply(namespace('shop'), namespace('science'), ...PEERED);
    await Promise.all(
      PODS.map(async ({ name, namespace, node, ports }) => {
        const named = ports.map(({ port, ...others }) => ({ containerPort: port, ...others }));
        const spec = { containers: [container('main', undefined, { ports: named })] };
        const pod = await Pod.create(cluster, cluster.nodes[node], `${namespace}/${name}`, spec, {
          labels: { app: name },
        });
        stage.probes[name] = new Probe(pod.exec(`exec ${built('policy-probe')}`), pod.ip);
        await stage.probes[name].ask('card');
      }),
    );
  });

  afterAll(() => shared.cluster.kubectl('delete', '--wait=false', 'namespace', 'shop', 'science'));

  policyCases(stage);
}) satisfies Cases;
