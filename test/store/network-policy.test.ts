import fc from 'fast-check';
import { expect, it } from 'vitest';
import { admits, describePorts, End, passageOf } from '../../router/registry/network-policy.js';
import { Policy } from '../../router/registry/policy.js';

const rulesOf = (...specs: object[]) => ({
  labels: {},
  policies: new Map(specs.map((spec, index) => [`p${index}`, spec])),
});
const podOf = (labels = {}) => ({ namespace: 'n', name: 'pod', labels, ports: [] });
const end = (ip: string, rules = rulesOf(), labels = {}) => new End(ip, { ...podOf(labels), rules });
const ingress = (...rules: object[]) => rulesOf({ policyTypes: ['Ingress'], ingress: rules });

it('admits a port exactly when a rule of each end has it', () => {
  const port = fc
    .tuple(fc.constantFrom('TCP', 'UDP', 'SCTP'), fc.integer({ min: 1, max: 12 }), fc.nat(4))
    .map(([protocol, first, more]) => ({ protocol, port: first, endPort: first + more }));
  const ports = fc.array(port, { minLength: 1, maxLength: 5 });
  const property = fc.property(ports, ports, (out, into) => {
    const egress = rulesOf({ policyTypes: ['Egress'], egress: out.map((each) => ({ ports: [each] })) });
    const passage = passageOf(end('10.0.0.1', egress), end('10.0.0.2', ingress({ ports: into })));
    let any = false;
    for (const protocol of ['TCP', 'UDP', 'SCTP'] as const) {
      for (let number = 0; number < 18; number++) {
        const has = (each) => each.protocol === protocol && each.port <= number && number <= each.endPort;
        expect(admits(passage, protocol, number)).toBe(out.some(has) && into.some(has));
        any ||= out.some(has) && into.some(has);
      }
    }
    expect(passage.ports.length > 0).toBe(any);
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

it.each([
  [{ ipBlock: { cidr: '010.0.0.7/8' } }, end('10.1.2.3'), true],
  [{ ipBlock: { cidr: '0.0.0.0/0' } }, end('fd00::1'), false],
  [{ ipBlock: { cidr: 'fd00::/16', except: ['fd00:0001::/32'] } }, end('fd00:1::5'), false],
  [{ ipBlock: { cidr: 'fd00::/16', except: ['fd00:1::/32'] } }, new End('fd00:2::5'), true],
  [{ namespaceSelector: {} }, new End('10.0.0.9'), false],
  [{ podSelector: { matchExpressions: [{ key: 'constructor', operator: 'Exists' }] } }, end('10.0.0.9'), false],
  [{ podSelector: { matchExpressions: [{ key: 'a', operator: 'DoesNotExist' }] } }, end('10.0.0.9'), true],
  [{ podSelector: { matchExpressions: [{ key: 'a', operator: 'NotIn', values: ['b'] }] } }, end('10.0.0.9'), true],
  [{ podSelector: { matchLabels: { a: '' } } }, end('10.0.0.9'), false],
  [{}, end('10.0.0.9'), false],
])('reads the peer %j', (peer, caller, isAdmitted) => {
  const passage = passageOf(caller, end('10.0.0.2', ingress({ from: [peer] })));
  expect(describePorts(passage)).toEqual(isAdmitted ? ['every port'] : []);
});

it('refuses until the policies are read, and judges a pod whose router is away by its last labels', () => {
  const [here, there] = ['1', '2'].map((id) => ({ tenant: 't', endpointId: id, ip: `10.0.0.${id}` }));
  const [local, rules] = [{ pod: podOf() }, { current: undefined }];
  const published = new Map([[there.ip, { ...there, pod: podOf({ app: 'web' }) }]]);
  const parts = {
    store: { address: (_, ip) => published.get(ip), namespaces: { rulesOf: () => rules.current } },
    arePeers: () => true,
    localEndpoint: (id: string) => (id === '1' ? local : undefined),
    review() {},
  };
  const policy = new Policy(parts, true);
  const reason = (of = policy) => of.objection(there, here, { protocol: 'TCP', port: 1 })?.reason;
  const admitOnly = (app: string) => {
    rules.current = ingress({ from: [{ podSelector: { matchLabels: { app } } }] });
    policy.changed();
    return reason();
  };
  expect(reason()).toBe('policy_unread');
  expect(admitOnly('web')).toBeUndefined();
  published.clear();
  expect([admitOnly('web'), admitOnly('db')]).toEqual([undefined, 'network_policy']);
  expect(reason(new Policy(parts, false))).toBeUndefined();
});
