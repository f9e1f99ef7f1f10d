import { namespace } from '../../kubernetes/cluster.js';
import { app, networkPolicy, Probe } from '../../kubernetes/probe.js';
import { attachPod, podIdentity, routersWithoutNodes } from '../../kubernetes/routers.js';
import { built, eventually } from '../../support/index.js';
import { connectionRate } from '../connections.js';
import { probe, type Suite } from '../row.js';

const PODS = 1000;
const POLICIES = 200;
const GROUP = '/apis/verbway.dev/v1/namespaces/default';
const POLICIES_PATH = '/apis/networking.k8s.io/v1/namespaces/crowded/networkpolicies';

/** One for each app, and every one of them selects the measured pods too, which is the worst case. */
const policyFor = (index: number) =>
  networkPolicy(`crowded/app-${index}`, {
    podSelector: { matchExpressions: [{ key: 'app', operator: 'In', values: [`app-${index}`, 'server', 'client'] }] },
    ingress: [{ from: [app(`app-${(index + 1) % POLICIES}`)], ports: [{ port: 8000 + index }] }],
    egress: [{ to: [app(`app-${(index + 2) % POLICIES}`), { ipBlock: { cidr: `192.168.${index}.0/24` } }] }],
  });

const ADMITTING = networkPolicy('crowded/admitting', {
  ingress: [{ from: [app('client')], ports: [{ port: 7000, endPort: 7999 }] }],
  egress: [{ to: [app('server')] }],
});

/** An API server with two routers. The other pods are addresses of a third router, which is never called. */
export default (async (scope) => {
  const { cluster, routers } = await routersWithoutNodes(scope, ['--lease-seconds=300']);
  await cluster.apply(namespace('crowded'));
  const create = (kind: string, plural: string, name: string, spec: object) =>
    cluster.call('POST', `${GROUP}/${plural}`, { apiVersion: 'verbway.dev/v1', kind, metadata: { name }, spec });

  const place = (router: number, ip: string, name: string) =>
    attachPod(routers[router], ip, podIdentity('crowded', name));
  const server = await place(0, '10.1.0.1', 'server');
  const clients = {
    'one node': await place(0, '10.1.0.2', 'client'),
    'two nodes': await place(1, '10.1.0.3', 'client'),
  };

  /** The baseline has routers and a store of its own, with only its own pods. */
  const bare = await routersWithoutNodes(scope);
  await bare.cluster.apply(namespace('bare'));
  const placeBare = (router: number, ip: string) => attachPod(bare.routers[router], ip, podIdentity('bare', 'pod'));
  const bareServer = await placeBare(0, '10.1.0.1');
  const bareClients = { 'one node': await placeBare(0, '10.1.0.2'), 'two nodes': await placeBare(1, '10.1.0.3') };

  const startedAt = new Date().toISOString();
  await create('Router', 'routers', 'far', { id: 'far', version: '0', backend: 'soft', startedAt });
  for (let index = 0; index < PODS; index++) {
    const [ip, pod] = [
      `10.2.${index >> 8}.${index & 255}`,
      podIdentity('crowded', `pod-${index}`, { app: `app-${index % POLICIES}` }),
    ];
    await create('OverlayAddress', 'overlayaddresses', `crowded.${ip}`, {
      tenant: 'crowded',
      ip,
      endpointId: `ep-${index}`,
      host: 'far',
      pod,
    });
  }
  await cluster.call('POST', POLICIES_PATH, ADMITTING);
  for (let index = 1; index < POLICIES; index++) await cluster.call('POST', POLICIES_PATH, policyFor(index));
  for (const router of routers) {
    await eventually(async () => (await router.api('GET', '/v1/tenants/crowded/addresses')).length === PODS + 3);
  }

  const start = (pod: typeof server) => new Probe(pod.start([built('policy-probe')]), pod.address);
  const listener = start(server);
  await listener.ask('card');

  /** From the request to the API server until a program sees its connection end. */
  const timeToCut = async (caller: Probe) => {
    await eventually(() => caller.calls(listener, 'tcp', 7000));
    const ends = () => caller.program.stdout.split('disconnected').length;
    const [before, startedMs] = [ends(), performance.now()];
    await cluster.call('DELETE', `${POLICIES_PATH}/admitting`);
    await eventually(() => ends() > before);
    const tookMs = performance.now() - startedMs;
    await cluster.call('POST', POLICIES_PATH, ADMITTING);
    await eventually(() => caller.calls(listener, 'tcp', 7001));
    return tookMs;
  };

  return Object.entries(clients).flatMap(([layout, client]) => {
    const caller = start(client);
    const rate = connectionRate({ server, client });
    return [
      {
        probe: { ...rate, name: `${rate.name}, ${layout}, 1,000 pods and 200 policies` },
        baseline: { ...connectionRate({ server: bareServer, client: bareClients[layout] }), name: 'with none' },
      },
      { probe: probe(`a policy change is in force, ${layout}`, 'ms', () => timeToCut(caller)) },
    ];
  });
}) satisfies Suite;
