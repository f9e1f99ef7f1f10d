/** Prometheus's text format, line by line. A client library builds the whole page at once, which held the event loop. */

export type Labels = Record<string, string | number>;
export type Sample = [labels: Labels, value: number];

function formatLabels(labels: Labels): string {
  let text = '';
  for (const name in labels) {
    const value = String(labels[name]).replace(/[\\"\n]/g, (character) => JSON.stringify(character).slice(1, -1));
    text += `${text ? ',' : ''}${name}="${value}"`;
  }
  return text && `{${text}}`;
}

/** One scrape. It is built afresh each time, so a series goes when its tenant or endpoint does. */
export class Page implements Iterable<string> {
  readonly #families: { name: string; help: string; type: string; samples: Iterable<Sample> }[] = [];

  counter(name: string, help: string, samples: Iterable<Sample>): void {
    this.#families.push({ name: `verbway_${name}`, help, type: 'counter', samples });
  }

  gauge(name: string, help: string, samples: Iterable<Sample> | number): void {
    const series: Iterable<Sample> = typeof samples === 'number' ? [[{}, samples]] : samples;
    this.#families.push({ name: `verbway_${name}`, help, type: 'gauge', samples: series });
  }

  *[Symbol.iterator](): Iterator<string> {
    for (const { name, help, type, samples } of this.#families) {
      yield `# HELP ${name} ${help}\n# TYPE ${name} ${type}\n`;
      for (const [labels, value] of samples) yield `${name}${formatLabels(labels)} ${value}\n`;
    }
  }
}

/** Works out each item's samples only when the page gets to them. */
export function* samplesOf<Item>(items: Iterable<Item>, samples: (item: Item) => Sample[]): Iterable<Sample> {
  for (const item of items) yield* samples(item);
}
