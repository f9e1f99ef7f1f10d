/** The tenants that one names as its peers. Undefined if there is no such tenant. */
export type PeersOf = (tenant: string) => ReadonlySet<string> | undefined;

/** A tenant may talk to itself, and to another if each names the other. */
export function mayTalk(peersOf: PeersOf, one: string, other: string): boolean {
  if (one === other) return peersOf(one) !== undefined;
  return peersOf(one)?.has(other) === true && peersOf(other)?.has(one) === true;
}
