/** Tables for people, JSON for scripts. */

export type Cell = string | number | undefined;

/** Text from a container or a caller must not be able to steer the operator's terminal. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (character) => `\\u{${character.charCodeAt(0).toString(16)}}`);
}

export function formatRows(rows: Cell[][]): string {
  const cells = rows.map((row) =>
    row.map((cell) => (cell === undefined || cell === '' ? '-' : printable(String(cell)))),
  );
  const widths: number[] = [];
  for (const row of cells) {
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  }
  const formatRow = (row: string[]): string => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join('  ');
  return cells.map((row) => formatRow(row).trimEnd()).join('\n');
}

/** `columns` maps each heading to the function that gives its cells. */
export function formatTable<Item>(items: readonly Item[], columns: Record<string, (item: Item) => Cell>): string {
  return formatRows([Object.keys(columns), ...items.map((item) => Object.values(columns).map((cell) => cell(item)))]);
}

export function print<Value>(flags: { json?: boolean }, value: Value, forPeople: (value: Value) => string): void {
  console.log(flags.json ? JSON.stringify(value, null, 2) : forPeople(value));
}

export function formatAge(since: string): string {
  const seconds = Math.max(0, Math.floor((Date.now() - Date.parse(since)) / 1000));
  if (seconds < 120) return `${seconds}s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}m`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)}h` : `${Math.floor(seconds / 86_400)}d`;
}

/** As perftest and the pingpong programs print it. */
export function formatQpNumber(qpNum: number): string {
  return `0x${qpNum.toString(16).padStart(6, '0')}`;
}
