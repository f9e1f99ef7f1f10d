export interface Result {
  suite: string;
  name: string;
  unit: string;
  runs: number[];
  median: number;
  baseline?: { name: string; runs: number[]; median: number };
  ratio?: number;
}

const short = (value: number) => String(Number(value.toPrecision(3)));

/** A Markdown table whose columns also line up in a terminal. */
export function table(results: Result[]) {
  const lines = [
    ['Case', 'Median', 'Baseline', 'Ratio'],
    ...results.map((result) => [
      result.name,
      `${short(result.median)} ${result.unit}`.trim(),
      result.baseline ? `${result.baseline.name}, ${short(result.baseline.median)}` : '',
      result.ratio === undefined ? '' : `${short(result.ratio)}×`,
    ]),
  ];
  const widths = lines[0].map((_, column) => Math.max(...lines.map((line) => line[column].length)));
  lines.splice(
    1,
    0,
    widths.map((width) => '-'.repeat(width)),
  );
  return lines.map((line) => `| ${line.map((cell, column) => cell.padEnd(widths[column])).join(' | ')} |`).join('\n');
}

/** An SVG bar chart of the rows that have a TCP baseline, as times better than TCP. */
export function chart(results: Result[]) {
  const bars = results.flatMap(({ suite, name, unit, ratio, baseline }) =>
    ratio && baseline?.name.endsWith('TCP') && !name.endsWith('p99')
      ? [{ label: `${suite}: ${name} (${baseline.name})`, gain: unit === 'µs' ? 1 / ratio : ratio }]
      : [],
  );
  const [left, step] = [460, 22];
  const scale = 280 / Math.max(1, ...bars.map((bar) => bar.gain));
  const height = (bars.length + 2) * step;
  const shapes = bars.map(({ label, gain }, index) => {
    const y = (index + 2) * step;
    return `<text x="${left - 8}" y="${y}" text-anchor="end">${label}</text>
<rect x="${left}" y="${y - 12}" width="${short(gain * scale)}" height="15" fill="#2f6fb3"/>
<text x="${left + Math.round(Math.max(gain, 1) * scale) + 6}" y="${y}">${short(gain)}×</text>`;
  });
  return `<svg xmlns="http://www.w3.org/2000/svg" width="800" height="${height}" font-family="sans-serif" font-size="12">
<title>Verbway against TCP</title>
<rect width="800" height="${height}" fill="white"/>
<text x="${left}" y="${step}" font-weight="bold">Times better than TCP (line: equal)</text>
${shapes.join('\n')}
<path d="M${left + Math.round(scale)} ${step + 6}V${height - 12}" stroke="black" stroke-dasharray="3"/>
</svg>
`;
}
