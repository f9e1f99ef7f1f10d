/** What Kubernetes' NetworkPolicies admit from one address to another. It does no I/O. */
import ipaddr from 'ipaddr.js';
import { type Cidr, inAnyCidr } from '../../src/common/addresses.js';
import type {
  IpBlock,
  LabelSelector,
  NamespaceRules,
  PolicyPeer,
  PolicyPort,
} from '../../src/common/kubernetes/network-policy.js';
import { type PodIdentity, PROTOCOLS, type Protocol } from '../../src/common/pod-identity.js';

const PORTS = 2 ** 16;

/** An address, and if it is a pod's, that pod with the rules of its namespace. */
export interface End {
  ip: string;
  pod?: PodIdentity & { rules: NamespaceRules };
}

/** The ports of all protocols lie on one scale: see `placeOf`. */
type Range = readonly [first: number, last: number];

/** What the policies of one end say of the other. */
export interface Gate {
  direction: 'egress' | 'ingress';
  /** NAMESPACE/NAME of those that select the pod. With none, it is not isolated. */
  isolating: string[];
  /** Those of them with a rule for the other end. */
  admitting: string[];
  ports: Range[];
}

export interface Passage {
  gates: [egress: Gate, ingress: Gate];
  /** What both admit: in order, and apart. */
  ports: Range[];
}

const EVERY_PORT: Range = [0, PROTOCOLS.length * PORTS - 1];

function placeOf(protocol: Protocol, port: number): number {
  return PROTOCOLS.indexOf(protocol) * PORTS + port;
}

function selects({ matchLabels = {}, matchExpressions = [] }: LabelSelector, labels: Record<string, string>): boolean {
  return (
    Object.entries(matchLabels).every(([key, value]) => labels[key] === value) &&
    matchExpressions.every(({ key, operator, values = [] }) => {
      const exists = Object.hasOwn(labels, key);
      const isIn = exists && values.includes(labels[key] as string);
      return { In: isIn, NotIn: !isIn, Exists: exists, DoesNotExist: !exists }[operator];
    })
  );
}

/** The API server lets in host bits, and leading zeros, which to it are decimal. */
function cidrOf(text: string): Cidr {
  return ipaddr.parseCIDR(text.replace(/\b0+(?=\d)/g, ''));
}

function inBlock(ip: string, { cidr, except = [] }: IpBlock): boolean {
  return inAnyCidr(ip, [cidrOf(cidr)]) && !inAnyCidr(ip, except.map(cidrOf));
}

function isPeer({ ipBlock, namespaceSelector, podSelector }: PolicyPeer, namespace: string, { ip, pod }: End): boolean {
  if (ipBlock) return inBlock(ip, ipBlock);
  // A kind of peer that a later Kubernetes adds admits nobody.
  if (!pod || !(namespaceSelector || podSelector)) return false;
  const isInNamespace = namespaceSelector ? selects(namespaceSelector, pod.rules.labels) : pod.namespace === namespace;
  return isInNamespace && selects(podSelector ?? {}, pod.labels);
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

function gateOf(direction: Gate['direction'], caller: End, listener: End): Gate {
  const [{ pod }, other] = direction === 'egress' ? [caller, listener] : [listener, caller];
  const gate: Gate = { direction, isolating: [], admitting: [], ports: [] };
  if (!pod) return { ...gate, ports: [EVERY_PORT] };
  for (const [name, spec] of pod.rules.policies) {
    const isOfType = spec.policyTypes.includes(direction === 'egress' ? 'Egress' : 'Ingress');
    if (!isOfType || !selects(spec.podSelector ?? {}, pod.labels)) continue;
    const ranges = (spec[direction] ?? []).flatMap(({ from, to, ports = [] }) => {
      const peers = from ?? to ?? [];
      if (peers.length > 0 && !peers.some((peer) => isPeer(peer, pod.namespace, other))) return [];
      return ports.length === 0 ? [EVERY_PORT] : ports.flatMap((port) => rangesOf(port, listener));
    });
    gate.isolating.push(`${pod.namespace}/${name}`);
    if (ranges.length > 0) gate.admitting.push(`${pod.namespace}/${name}`);
    for (const range of ranges) gate.ports.push(range);
  }
  return { ...gate, ports: gate.isolating.length === 0 ? [EVERY_PORT] : merged(gate.ports) };
}

export function passageOf(caller: End, listener: End): Passage {
  const [egress, ingress] = [gateOf('egress', caller, listener), gateOf('ingress', caller, listener)];
  return { gates: [egress, ingress], ports: overlap(egress.ports, ingress.ports) };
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
