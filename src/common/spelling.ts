function editDistance(from: string, to: string): number {
  let row = Array.from({ length: to.length + 1 }, (_, column) => column);
  for (let line = 0; line < from.length; line++) {
    const next = [line + 1];
    for (let column = 0; column < to.length; column++) {
      const substitution = (row[column] as number) + (from[line] === to[column] ? 0 : 1);
      next.push(Math.min(substitution, (row[column + 1] as number) + 1, (next[column] as number) + 1));
    }
    row = next;
  }
  return row[to.length] as number;
}

/** The known key that was probably meant. */
export function nearestKey(unknown: string, known: readonly string[]): string | undefined {
  const bare = (key: string): string => key.toLowerCase().replace(/[-_ ]/g, '');
  const typed = bare(unknown.slice(0, 64));
  const [nearest] = known
    .map((key) => ({ key, distance: editDistance(typed, bare(key)) }))
    .filter(({ distance }) => distance <= Math.min(2, typed.length / 2))
    .sort((a, b) => a.distance - b.distance);
  return nearest?.key;
}

/** What to say after "unknown key": the key that was probably meant, or all of them. */
export function suggestKey(unknown: string, known: readonly string[]): string {
  const nearest = nearestKey(unknown, known);
  return nearest ? `did you mean ${nearest}?` : `the keys are ${known.join(', ')}`;
}
