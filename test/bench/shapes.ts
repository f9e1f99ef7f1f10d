/** The figures that a case and its baseline both give, and the rows that compare them. */
import { figuresOf, type Probe, type Row } from './row.js';

export type Stream = Record<'bandwidth' | 'rate' | 'cpu', Probe>;
export type Latency = Record<'median' | 'p99', Probe>;

export function streamProbes(
  name: string,
  run: () => Promise<Record<'gigabits' | 'millions' | 'cpu', number>>,
): Stream {
  const figure = figuresOf(run);
  return {
    bandwidth: figure('gigabits', name, 'Gb/s'),
    rate: figure('millions', name, 'M/s'),
    cpu: figure('cpu', `${name}, CPU`, 's/GB'),
  };
}

export function latencyProbes(name: string, run: () => Promise<Record<'median' | 'p99', number>>): Latency {
  const figure = figuresOf(run);
  return { median: figure('median', name, 'µs'), p99: figure('p99', `${name}, p99`, 'µs') };
}

export const bandwidthRows = (own: Stream, baseline: Stream): Row[] => [
  { probe: own.bandwidth, baseline: baseline.bandwidth },
  { probe: own.cpu, baseline: baseline.cpu },
];

export const latencyRows = (own: Latency, baseline: Latency): Row[] => [
  { probe: own.median, baseline: baseline.median },
  { probe: own.p99, baseline: baseline.p99 },
];
