/** What `verbway doctor` says of NetworkPolicy. */
import { fault, ok, warning } from '../../src/common/findings.js';
import type { Finding } from '../../src/common/report-schemas.js';
import { describePorts, type Passage } from '../registry/network-policy.js';
import type { Party } from '../registry/policy.js';
import type { ObservedParts } from './parts.js';

const SUBJECT = 'NetworkPolicy';
const MOST_ITEMS = 8;

function listed(items: string[]): string {
  const more = items.length > MOST_ITEMS ? ` and ${items.length - MOST_ITEMS} more` : '';
  return items.slice(0, MOST_ITEMS).join(', ') + more;
}

function explain(passage: Passage, from: Party, to: Party): string {
  const causes = passage.gates.flatMap((gate) => {
    const where = `${gate.direction} of ${gate.direction === 'egress' ? from.ip : to.ip}`;
    const named = (policies: Iterable<string>): string =>
      listed([...new Set(policies)].map((name) => `${gate.namespace}/${name}`));
    if (gate.isolating.size === 0) return [];
    if (gate.ports.length === 0) return [`the ${where} is closed by ${named(gate.isolating)}`];
    return [
      `the ${where} is open for ${listed(describePorts(gate))} by ${named(gate.admitting.map(({ policy }) => policy))}`,
    ];
  });
  const admitted = listed(describePorts(passage)) || 'nothing';
  return `admits ${admitted} from ${from.ip} to ${to.ip}: ${causes.join(', and ') || 'no policy selects them'}`;
}

export function checkNamespaces({ store }: ObservedParts): Finding[] {
  return [...(store.namespaces?.faults() ?? [])].map(([name, detail]) =>
    fault(`namespace ${name}`, detail, "check the API server, and that the chart's ClusterRole is this release's"),
  );
}

export async function checkNetworkPolicy(parts: ObservedParts, from: Party, to: Party): Promise<Finding[]> {
  const { policy } = parts.registry;
  if (!policy.followsPods) return [];
  await policy.read(from, to);
  const [there, back] = [policy.passage(from, to), policy.passage(to, from)];
  if (!there || !back) return [fault(SUBJECT, 'has not been read yet', 'try again'), ...checkNamespaces(parts)];
  const detail = explain(there, from, to);
  if (there.ports.length > 0) return [ok(SUBJECT, detail)];
  const fix = `add a rule that admits the program's port from ${from.ip} to ${to.ip}`;
  if (back.ports.length === 0) return [fault(SUBJECT, `${detail}; and ${explain(back, to, from)}`, fix)];
  const rest = 'rdma_cm can call only the other way, which is enough for QPs connected by hand and for datagrams';
  return [
    fault(SUBJECT, detail, fix),
    warning(SUBJECT, `${explain(back, to, from)}; ${rest}`, 'close that way too, if they must not talk at all'),
  ];
}
