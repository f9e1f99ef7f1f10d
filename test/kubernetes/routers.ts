import { join } from 'node:path';
import { ROOT, Router, type Scope } from '../support/index.js';
import { Cluster } from './cluster.js';

/** Two routers on the Kubernetes store, with an API server but no nodes: the caller does the agents' work. */
export async function routersWithoutNodes(scope: Scope, args: string[] = []) {
  const cluster = await Cluster.startWithoutNodes(scope);
  await cluster.kubectl('apply', '-f', join(ROOT, 'deploy/chart/crds'));
  await cluster.kubectl('wait', '--for=condition=Established', 'crd', '--all');
  const routers: Router[] = [];
  for (const address of ['10.90.0.1', '10.90.0.2']) {
    const options = {
      namespace: await cluster.bridge.add(`${address}/24`),
      args: ['--store=kubernetes', `--advertise=${address}`, ...args],
      env: { KUBECONFIG: cluster.kubeconfig },
    };
    routers.push(await Router.start(scope, options));
  }
  return { cluster, routers };
}

export const podIdentity = (namespace: string, name: string, labels: object = { app: name }, ports: object[] = []) => ({
  namespace,
  name,
  labels,
  ports,
});

/** Gives a pod's attachment, and a way to start programs on it. */
export async function attachPod(router: Router, ip: string, pod: ReturnType<typeof podIdentity>) {
  const endpoint = { tenant: pod.namespace, addresses: [ip], pod };
  const attachment = await router.api('POST', '/v1/attachments', {
    endpoint,
    createTenant: true,
    tenantOwner: pod.namespace,
  });
  const env = { VERBWAY_SOCKET: attachment.socket, LD_LIBRARY_PATH: join(ROOT, 'build/lib') };
  return { ...attachment, address: ip, start: (argv: string[]) => router.scope.start(argv, { env }) };
}
