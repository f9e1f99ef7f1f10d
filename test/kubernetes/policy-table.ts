/** NetworkPolicies, each with the pairs that must connect. No other pair may. */
import { expect, it } from 'vitest';
import { eventually } from '../support/index.js';
import { type Cluster, tenant } from './cluster.js';
import { app, GROUP_HANDLE, networkPolicy, type Probe } from './probe.js';

/** `db` and `web` share a node; `job` and `lab` share the other. Each has its name as its `app` label. */
export const PODS = [
  { name: 'db', namespace: 'shop', node: 0, ports: [{ name: 'rdma', protocol: 'TCP', port: 7001 }] },
  { name: 'web', namespace: 'shop', node: 0, ports: [] },
  { name: 'job', namespace: 'shop', node: 1, ports: [{ name: 'rdma', protocol: 'TCP', port: 7000 }] },
  { name: 'lab', namespace: 'science', node: 1, ports: [] },
];
export const PEERED = [tenant('shop', { peers: ['science'] }), tenant('science', { peers: ['shop'] })];

export interface Stage {
  cluster: Cluster;
  probes: Record<string, Probe>;
  // biome-ignore lint/suspicious/noExplicitAny: tests look into replies of every shape
  rest(node: number, path: string): Promise<any>;
  relabel(pod: string, app: string): Promise<unknown>;
}

const SERVICES = ['tcp 7000', 'tcp 7001', 'udp 7000'];
const ALL = SERVICES.join(', ');
const PAIRS = PODS.flatMap((from) => PODS.filter((to) => to !== from).map((to) => [from.name, to.name]));
const BOTH = { policyTypes: ['Ingress', 'Egress'] };
const OUT = { policyTypes: ['Egress'] };
const OPEN = { ingress: [{}], egress: [{}] };
const SCIENCE = { namespaceSelector: { matchLabels: { 'kubernetes.io/metadata.name': 'science' } } };
const closed = networkPolicy('shop/closed', BOTH);

/** `admits` gives what rdma_cm may call for each `CALLER>LISTENER`, where either may be a pattern. */
const TABLE: Record<string, (ip: (pod: string) => string) => { policies: object[]; admits: Record<string, string> }> = {
  'no policy': () => ({ policies: [], admits: { '.*>.*': ALL } }),
  'default deny': () => ({ policies: [closed], admits: {} }),
  'ingress from one app, on one port': () => ({
    policies: [
      networkPolicy('shop/closed', {}),
      networkPolicy('shop/db', { ...app('db'), ingress: [{ from: [app('job')], ports: [{ port: 7000 }] }] }),
    ],
    admits: { 'job>db': 'tcp 7000', '.*>lab': ALL },
  }),
  'egress to a namespace, and to a named port of each pod': () => ({
    policies: [networkPolicy('shop/out', { ...OUT, egress: [{ to: [SCIENCE] }, { ports: [{ port: 'rdma' }] }] })],
    admits: { 'lab>.*': ALL, '.*>lab': ALL, '.*>db': 'tcp 7001', '.*>job': 'tcp 7000' },
  }),
  'egress and ingress that agree on one port, or on none': () => ({
    policies: [
      closed,
      networkPolicy('shop/db', { ...app('db'), ingress: [{ ports: [{ port: 7001, endPort: 7100 }] }] }),
      networkPolicy('shop/web', { ...app('web'), egress: [{ ports: [{ port: 7000 }] }] }),
      networkPolicy('shop/job', { ...app('job'), egress: [{ ports: [{ protocol: 'TCP' }] }] }),
    ],
    admits: { '(job|lab)>db': 'tcp 7001', 'web>lab': 'tcp 7000', 'job>lab': 'tcp 7000, tcp 7001' },
  }),
  'an ipBlock with an exception, for UDP': (ip) => ({
    policies: [
      networkPolicy('science/closed', BOTH),
      networkPolicy('shop/block', {
        ingress: [
          {
            from: [{ ipBlock: { cidr: '10.0.0.0/8', except: [`${ip('job')}/32`, `${ip('db')}/32`] } }],
            ports: [{ protocol: 'UDP' }],
          },
        ],
      }),
    ],
    admits: { 'web>(db|job)': 'udp 7000' },
  }),
  'expressions, and a peer that names both a namespace and pods': () => ({
    policies: [
      closed,
      networkPolicy('shop/others', {
        podSelector: { matchExpressions: [{ key: 'app', operator: 'NotIn', values: ['db'] }] },
        ...OPEN,
      }),
      networkPolicy('shop/db', {
        ...app('db'),
        ingress: [
          {
            from: [
              {
                ...SCIENCE,
                podSelector: { matchExpressions: [{ key: 'app', operator: 'In', values: ['lab', 'web'] }] },
              },
            ],
          },
        ],
      }),
    ],
    admits: { 'lab>db': ALL, '(web|job|lab)>(web|job|lab)': ALL },
  }),
};

export function policyCases(stage: Stage) {
  let lastMark = 0;
  const doctor = async (node: number, from: string, to: string) => {
    const path = `/v1/reachability?from=${stage.probes[from].ip}&to=${stage.probes[to].ip}`;
    return (await stage.rest(node, path)).find(({ subject }) => subject === 'NetworkPolicy');
  };
  const call = (method: string, path: string, body?: object) => stage.cluster.call(method, path, body);
  const policiesOf = (namespace: string) => `/apis/networking.k8s.io/v1/namespaces/${namespace}/networkpolicies`;

  /** Replaces all policies. A namespace's changes arrive in order, so once a router has seen a mark go, it has them all. */
  async function enforce(...policies: object[]) {
    const mark = `mark-${++lastMark}`;
    const namespaces = ['shop', 'science'];
    for (const namespace of namespaces) await call('DELETE', policiesOf(namespace));
    for (const policy of policies) await call('POST', policiesOf(policy.metadata.namespace), policy);
    const shown = async (node: number, from: string, to: string) =>
      (await doctor(node, from, to)).detail.includes(mark);
    const everywhere = async (isShown: boolean) => {
      for (const node of [0, 1]) {
        await eventually(async () => (await shown(node, 'web', 'db')) === isShown);
        await eventually(async () => (await shown(node, 'web', 'lab')) === isShown);
      }
    };
    const marks = [
      networkPolicy(`shop/${mark}`, { ...app('db'), ingress: [{ ports: [{ port: 1 }] }] }),
      networkPolicy(`science/${mark}`, { ingress: [{ ports: [{ port: 1 }] }] }),
    ];
    for (const each of marks) await call('POST', policiesOf(each.metadata.namespace), each);
    await everywhere(true);
    for (const namespace of namespaces) await call('DELETE', `${policiesOf(namespace)}/${mark}`);
    await everywhere(false);
  }

  it.each(Object.keys(TABLE))('%s: rdma_cm, RC and UD connect exactly where it admits', async (name) => {
    const { probes } = stage;
    const { policies, admits } = TABLE[name]((pod) => probes[pod].ip);
    const admitted = (from: string, to: string) =>
      Object.entries(admits).find(([pair]) => new RegExp(`^${pair}$`).test(`${from}>${to}`))?.[1] ?? '';
    await enforce(...policies);
    const [expected, found] = [{}, {}];
    for (const [from, to] of PAIRS) {
      const [caller, listener] = [probes[from], probes[to]];
      const eitherWay = admitted(from, to) + admitted(to, from) !== '';
      expected[`${from}>${to}`] = { cm: admitted(from, to), rc: eitherWay, ud: eitherWay };
      const reached: string[] = [];
      for (const service of SERVICES) {
        const [protocol, port] = service.split(' ');
        if (await caller.calls(listener, protocol, Number(port))) reached.push(service);
      }
      const handle = await caller.aim(listener);
      if (handle) await caller.reach(listener, handle);
      const rc = await caller.writes(await caller.connect(listener));
      found[`${from}>${to}`] = { cm: reached.join(', '), rc, ud: handle !== undefined };
    }
    expect(found).toEqual(expected);
  });

  it.each(['web', 'job'])('a change cuts what %s has with db, and nothing else', async (name) => {
    const { db, lab, [name]: pod } = stage.probes;
    const bystander = stage.probes[name === 'web' ? 'job' : 'web'];
    await enforce();
    const [qp, keptQp] = [await pod.connect(db), await pod.connect(lab)];
    const [handle, keptHandle] = [await pod.aim(db), await bystander.aim(db)] as string[];
    await pod.reach(db, GROUP_HANDLE);
    await eventually(async () => {
      await pod.reach(db, handle);
      const endpoints = await stage.rest(0, '/v1/endpoints?tenant=shop');
      const own = endpoints.find((endpoint) => endpoint.pod.name === name);
      if (!own) return true;
      // A QP that has used other handles must show that it is busy with this one.
      await Promise.all(Array.from({ length: 150 }, () => pod.send(handle)));
      const qps = await stage.rest(0, `/v1/endpoints/${own.id}/qps`);
      const isDirect = (type: string) => qps.some((each) => each.type === type && each.path === 'direct');
      return (await pod.writes(qp)) && isDirect('RC') && isDirect('UD');
    });

    const others = { podSelector: { matchExpressions: [{ key: 'app', operator: 'NotIn', values: [name] }] } };
    await enforce(
      networkPolicy('shop/db', { ...app('db'), ingress: [{ from: [others] }], egress: [{ to: [others] }] }),
    );
    await eventually(async () => !(await pod.writes(qp)));
    expect(await pod.writes(keptQp)).toBe(true);
    const barred = [await pod.send(handle), await pod.send(GROUP_HANDLE)];
    await pod.reach(bystander, GROUP_HANDLE);
    await bystander.reach(db, keptHandle);
    await bystander.reach(db, GROUP_HANDLE);
    expect(barred.filter((word) => db.got(word))).toEqual([]);
    expect(await doctor(0, name, 'db')).toMatchObject({
      outcome: 'fault',
      detail: expect.stringContaining('closed by shop/db'),
    });

    await enforce();
    await pod.reach(db, handle);
    await pod.reach(db, GROUP_HANDLE);
  });

  it('closing one port ends its connection and QP, and leaves the other port', async () => {
    const { db, lab } = stage.probes;
    await enforce(closed);
    await enforce();
    const start = lab.program.stdout.length;
    expect([await lab.calls(db, 'tcp', 7000), await lab.calls(db, 'tcp', 7001)]).toEqual([true, true]);
    const only = (port: number) => networkPolicy('shop/db', { ...app('db'), ingress: [{ ports: [{ port }] }] });
    await call('POST', policiesOf('shop'), only(7001));
    const ends = () => lab.program.stdout.slice(start).match(/^(disconnected|qp) .*/gm) ?? [];
    await eventually(() => expect(ends()).toEqual(expect.arrayContaining(['disconnected 7000', 'qp 7000 failed'])));
    expect(await lab.calls(db, 'tcp', 7001)).toBe(true);
    expect(ends()).not.toContain('disconnected 7001');
  });

  it('follows the labels of pods and of namespaces', async () => {
    const { db, job, lab } = stage.probes;
    const from = [app('job'), { namespaceSelector: { matchLabels: { trusted: 'yes' } } }];
    await enforce(networkPolicy('shop/db', { ...app('db'), ...BOTH, ingress: [{ from }] }));
    const qp = await job.connect(db);
    expect([await job.writes(qp), await lab.calls(db, 'tcp', 7000)]).toEqual([true, false]);
    await stage.relabel('job', 'retired');
    await eventually(async () => !(await job.writes(qp)));
    await stage.cluster.kubectl('label', 'namespace', 'science', 'trusted=yes');
    await stage.relabel('job', 'job');
    for (const pod of [job, lab]) await eventually(() => pod.calls(db, 'tcp', 7000));
    await enforce();
  });
}
