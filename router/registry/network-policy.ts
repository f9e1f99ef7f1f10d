/** What Kubernetes' NetworkPolicies admit from one address to another. It does no I/O. */
import ipaddr from 'ipaddr.js';
import type { Cidr } from '../../src/common/addresses.js';
import type {
  IpBlock,
  LabelSelector,
  NamespaceRules,
  PolicyPeer,
  PolicyPort,
} from '../../src/common/kubernetes/network-policy.js';
import { type PodIdentity, PROTOCOLS, type Protocol } from '../../src/common/pod-identity.js';

const PORTS = 2 ** 16;

/** The ports of all protocols lie on one scale: see `placeOf`. */
type Range = readonly [first: number, last: number];

type Direction = 'egress' | 'ingress';

interface Rule {
  policy: string;
  peers: PolicyPeer[];
  ports: PolicyPort[];
}

/** What the policies of one end say of the other. */
export interface Gate {
  direction: Direction;
  namespace: string | undefined;
  /** The policies that select the pod. With none, it is not isolated. */
  isolating: ReadonlySet<string>;
  /** Their rules that name the other end. */
  admitting: Rule[];
  ports: Range[];
}

export interface Passage {
  gates: [egress: Gate, ingress: Gate];
  /** What both admit: in order, and apart. */
  ports: Range[];
}

const EVERY_PORT: Range = [0, PROTOCOLS.length * PORTS - 1];

/** Computes once for each object, and keeps the result for as long as that lives. */
function remembered<Key extends object, Value>(compute: (key: Key) => Value): (key: Key) => Value {
  const values = new WeakMap<Key, Value>();
  return (key) => values.get(key) ?? (values.set(key, compute(key)).get(key) as Value);
}

function placeOf(protocol: Protocol, port: number): number {
  return PROTOCOLS.indexOf(protocol) * PORTS + port;
}

function selects({ matchLabels, matchExpressions }: LabelSelector, labels: Record<string, string>): boolean {
  for (const key in matchLabels) if (labels[key] !== matchLabels[key]) return false;
  for (const { key, operator, values } of matchExpressions ?? []) {
    const holds = Object.hasOwn(labels, key) && (!values?.length || values.includes(labels[key] as string));
    if (holds !== (operator === 'In' || operator === 'Exists')) return false;
  }
  return true;
}

/** The API server lets in host bits, and leading zeros, which to it are decimal. */
function cidrOf(text: string): Cidr {
  return ipaddr.parseCIDR(text.replace(/\b0+(?=\d)/g, ''));
}

const cidrsOf = remembered(({ cidr, except = [] }: IpBlock) => ({ network: cidrOf(cidr), except: except.map(cidrOf) }));

/** A namespace's rules, whichever pods they are for. */
const rulesOf = remembered(({ policies }: NamespaceRules) => {
  const listed = (direction: Direction): Rule[] =>
    [...policies].flatMap(([policy, spec]) =>
      (spec[direction] ?? []).map(({ from, to, ports = [] }) => ({ policy, peers: from ?? to ?? [], ports })),
    );
  return { egress: listed('egress'), ingress: listed('ingress') };
});

/**
 * An address, and if it is a pod's, that pod with the rules of its namespace. It works out once which policies and rules
 * concern it, so that a pair costs little however many there are. Make a new one when the pod or the rules change.
 */
export class End {
  readonly #address: ipaddr.IPv4 | ipaddr.IPv6;
  readonly #isolating: Partial<Record<Direction, Set<string>>> = {};
  readonly #naming = remembered((_: NamespaceRules): Partial<Record<Direction, Rule[]>> => ({}));

  constructor(
    ip: string,
    readonly pod?: PodIdentity & { rules: NamespaceRules },
  ) {
    this.#address = ipaddr.parse(ip);
  }

  /** The names of the policies that select it. */
  isolatedBy(direction: Direction): ReadonlySet<string> {
    this.#isolating[direction] ??= this.#findIsolating(direction === 'egress' ? 'Egress' : 'Ingress');
    return this.#isolating[direction];
  }

  /** Those rules of another pod's namespace that have this end among their peers. */
  namedBy({ namespace, rules }: { namespace: string; rules: NamespaceRules }, direction: Direction): Rule[] {
    const known = this.#naming(rules);
    known[direction] ??= rulesOf(rules)[direction].filter(
      ({ peers }) => peers.length === 0 || peers.some((peer) => this.#isPeer(peer, namespace)),
    );
    return known[direction];
  }

  #findIsolating(type: 'Egress' | 'Ingress'): Set<string> {
    const names = new Set<string>();
    this.pod?.rules.policies.forEach(({ policyTypes, podSelector = {} }, name) => {
      if (policyTypes.includes(type) && selects(podSelector, this.pod?.labels ?? {})) names.add(name);
    });
    return names;
  }

  #isPeer({ ipBlock, namespaceSelector, podSelector }: PolicyPeer, namespace: string): boolean {
    if (ipBlock) {
      const { network, except } = cidrsOf(ipBlock);
      return this.#isIn(network) && !except.some((cidr) => this.#isIn(cidr));
    }
    const { pod } = this;
    // A kind of peer that a later Kubernetes adds admits nobody.
    if (!pod || !(namespaceSelector || podSelector)) return false;
    const isInNamespace = namespaceSelector
      ? selects(namespaceSelector, pod.rules.labels)
      : pod.namespace === namespace;
    return isInNamespace && selects(podSelector ?? {}, pod.labels);
  }

  #isIn([network, length]: Cidr): boolean {
    return network.kind() === this.#address.kind() && this.#address.match(network, length);
  }
}

/** A name means a port of the pod that listens, in egress rules too. */
function rangesOf({ protocol = 'TCP', port, endPort }: PolicyPort, listener: End): Range[] {
  const range = (first: number, last = first): Range => [placeOf(protocol, first), placeOf(protocol, last)];
  if (!PROTOCOLS.includes(protocol)) return [];
  if (port === undefined) return [range(0, PORTS - 1)];
  if (typeof port === 'number') return [range(port, endPort)];
  const named = (listener.pod?.ports ?? []).filter((each) => each.name === port && each.protocol === protocol);
  return named.map((each) => range(each.port));
}

function merged(ranges: Range[]): Range[] {
  const apart: [number, number][] = [];
  for (const [first, last] of ranges.sort(([a], [b]) => a - b)) {
    const previous = apart.at(-1);
    if (previous && first <= previous[1] + 1) previous[1] = Math.max(previous[1], last);
    else apart.push([first, last]);
  }
  return apart;
}

function overlap(some: Range[], others: Range[]): Range[] {
  const both: Range[] = [];
  for (let [i, j] = [0, 0]; i < some.length && j < others.length; ) {
    const [one, other] = [some[i] as Range, others[j] as Range];
    const [first, last] = [Math.max(one[0], other[0]), Math.min(one[1], other[1])];
    if (first <= last) both.push([first, last]);
    if (one[1] < other[1]) i++;
    else j++;
  }
  return both;
}

function gateOf(direction: Direction, caller: End, listener: End): Gate {
  const [own, other] = direction === 'egress' ? [caller, listener] : [listener, caller];
  const [isolating, namespace] = [own.isolatedBy(direction), own.pod?.namespace];
  if (!own.pod || isolating.size === 0) return { direction, namespace, isolating, admitting: [], ports: [EVERY_PORT] };
  const admitting = other.namedBy(own.pod, direction).filter(({ policy }) => isolating.has(policy));
  const ranges = admitting.flatMap(({ ports }) =>
    ports.length === 0 ? [EVERY_PORT] : ports.flatMap((port) => rangesOf(port, listener)),
  );
  return { direction, namespace, isolating, admitting, ports: merged(ranges) };
}

const passagesFrom = remembered((caller: End) =>
  remembered((listener: End): Passage => {
    const [egress, ingress] = [gateOf('egress', caller, listener), gateOf('ingress', caller, listener)];
    return { gates: [egress, ingress], ports: overlap(egress.ports, ingress.ports) };
  }),
);

export function passageOf(caller: End, listener: End): Passage {
  return passagesFrom(caller)(listener);
}

export function admits({ ports }: Passage | Gate, protocol: Protocol, port: number): boolean {
  const place = placeOf(protocol, port);
  return ports.some(([first, last]) => first <= place && place <= last);
}

/** Such as `TCP 80`, `TCP 7000-7010` and `every UDP port`. */
export function describePorts({ ports }: Passage | Gate): string[] {
  if (ports[0]?.[0] === EVERY_PORT[0] && ports[0][1] === EVERY_PORT[1]) return ['every port'];
  return PROTOCOLS.flatMap((protocol) =>
    overlap(ports, [[placeOf(protocol, 0), placeOf(protocol, PORTS - 1)]]).map(([first, last]) => {
      if (last - first === PORTS - 1) return `every ${protocol} port`;
      return `${protocol} ${first % PORTS}${first === last ? '' : `-${last % PORTS}`}`;
    }),
  );
}
