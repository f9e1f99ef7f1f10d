import type { Scope } from '../support/index.js';

/** Something that gives one figure a run. */
export interface Probe {
  name: string;
  unit: string;
  measure(): Promise<number>;
}

/** In each round a baseline is measured just before its probe. */
export interface Row {
  probe: Probe;
  baseline?: Probe;
}

/** The default export of each file in suites/. */
export type Suite = (scope: Scope) => Promise<Row[]>;

export const probe = (name: string, unit: string, measure: () => Promise<number>): Probe => ({ name, unit, measure });

/** Probes for several figures that one run gives: the run repeats when a figure is asked for again. */
export function figuresOf<T extends Record<string, number>>(run: () => Promise<T>) {
  let latest: T | undefined;
  const taken = new Set<keyof T>();
  return (key: keyof T, name: string, unit: string) =>
    probe(name, unit, async () => {
      if (!latest || taken.has(key)) {
        latest = await run();
        taken.clear();
      }
      taken.add(key);
      if (!Number.isFinite(latest[key])) throw new Error(`the run gave no ${String(key)}: ${JSON.stringify(latest)}`);
      return latest[key];
    });
}

export const KIB = 1024;
export const MIB = 1024 * KIB;

export const sizeText = (bytes: number) =>
  bytes >= MIB ? `${bytes / MIB} MiB` : bytes >= KIB ? `${bytes / KIB} KiB` : `${bytes} B`;

/** Messages of this size that take about half a second at memory speed. */
export const messagesFor = (bytes: number) => Math.ceil(Math.min(2 ** 33 / bytes, 5e6));
