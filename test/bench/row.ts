import type { Scope } from '../support/index.js';

/** Something that gives one figure a run. Rows that share a probe share its runs. */
export interface Probe {
  name: string;
  unit: string;
  measure(): Promise<number>;
}

/** Bounds on the ratio to the baseline, or on the figure itself if the row has none. */
export interface Goal {
  min?: number;
  max?: number;
}

export interface Row {
  probe: Probe;
  baseline?: Probe;
  goal?: Goal;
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
      return latest[key];
    });
}
