import { invalidField, quote } from './errors.js';

/** A pattern for `letters` in either case. Unlike a flag, it means the same in every dialect. */
function anyCase(letters: string): string {
  return letters.replace(/[a-z]/g, (letter) => `[${letter}${letter.toUpperCase()}]`);
}

const PER_SECOND = '(ps|/s|/sec)';

/** The pieces of a rate or size, as patterns that the Tenant CRD is made from too. */
export const GRAMMAR = {
  digits: String.raw`\d+(?:\.\d+)?|\.\d+`,
  exponent: String.raw`[eE]\+?\d{1,2}`,
  /** In rising order. */
  prefixes: 'kmgtp',
  // Each spelling is a group, because Go's regexp misreads `B|[Bb]yte` as `B|Byte`.
  bitRateUnit: `(b${PER_SECOND})|(${anyCase(`bits?${PER_SECOND}?`)})`,
  byteRateUnit: `(B${PER_SECOND})|(${anyCase(`bytes?${PER_SECOND}`)})`,
  sizeUnit: '(B)|([Bb]ytes?)',
};
export const BITS_PER_SECOND = { slowest: 8e3, fastest: 1e14 };

const AMOUNT = new RegExp(
  String.raw`^(${GRAMMAR.digits})(${GRAMMAR.exponent})?\s*(?:([${GRAMMAR.prefixes}])(i?))?\s*([a-z/ ]*)$`,
  'i',
);

function spells(text: string, pattern: string): boolean {
  return new RegExp(`^(${pattern})$`).test(text);
}

/** What a prefix such as `G` or `Gi` multiplies by. */
export function scaleOf(prefix: string): number {
  const [letter, binary] = prefix.toLowerCase();
  return letter === undefined ? 1 : (binary ? 1024 : 1000) ** (GRAMMAR.prefixes.indexOf(letter) + 1);
}

interface Amount {
  value: number;
  /** The number and prefix, spelt conventionally, for suggestions. */
  stem: string;
  unit: string;
}

function parseAmount(text: string, field: string, example: string): Amount {
  const match = AMOUNT.exec(text.trim());
  if (!match) {
    const hint = text.includes(',')
      ? 'write the number with a decimal point and no commas'
      : `write it like ${example}`;
    throw invalidField(field, `cannot read ${quote(text)}: ${hint}`);
  }
  const [, digits = '', exponent = '', prefix = '', binary = '', unit = ''] = match;
  return {
    value: Number(digits + exponent) * scaleOf(prefix + binary),
    stem: digits + exponent + prefix.toUpperCase() + binary.toLowerCase(),
    unit: unit.replaceAll(' ', ''),
  };
}

/** Reads `10Gbps`, `10 Gbit/s` or `1.5GB/s` as bytes a second. */
export function parseRate(text: string, field = 'rate'): number {
  const { value, stem, unit } = parseAmount(text, field, '10Gbps or 1.5GB/s');
  let bitsPerSecond: number;
  if (spells(unit, GRAMMAR.bitRateUnit)) bitsPerSecond = value;
  else if (spells(unit, GRAMMAR.byteRateUnit)) bitsPerSecond = value * 8;
  else {
    const fault = /^(b(ps|\/s)?)?$/i.test(unit) ? 'is ambiguous' : 'has an unknown unit';
    throw invalidField(field, `${quote(text)} ${fault}: write ${stem}bps for bits or ${stem}B/s for bytes a second`);
  }
  if (bitsPerSecond < BITS_PER_SECOND.slowest || bitsPerSecond > BITS_PER_SECOND.fastest) {
    throw invalidField(field, `${quote(text)} is not between 8kbps and 100Tbps; leave it out for no limit`);
  }
  return Math.round(bitsPerSecond / 8);
}

/** Reads `64Gi`, `64GiB`, `64GB` or a plain count as bytes. K, M and G are powers of 1000, as in Kubernetes. */
export function parseSize(size: string | number, field = 'size'): number {
  const text = String(size);
  const { value, stem, unit } = parseAmount(text, field, '64GiB or 500MB');
  if (unit !== '' && !spells(unit, GRAMMAR.sizeUnit) && !(unit === 'b' && stem.endsWith('i'))) {
    const decimal = stem.replace(/i$/, '');
    const binary = /[A-Z]$/.test(decimal) ? `${decimal}iB or ` : '';
    throw invalidField(field, `${quote(text)} is not clearly a size in bytes: write ${binary}${decimal}B`);
  }
  if (value > Number.MAX_SAFE_INTEGER) throw invalidField(field, `${quote(text)} is too large: the most is 7PiB`);
  if (/^[\d.]+$/.test(stem) && !Number.isInteger(value)) {
    throw invalidField(field, `${quote(text)} is not a whole number of bytes: add a unit, such as ${stem}GiB`);
  }
  return Math.round(value);
}

const MICROSECONDS = { us: 1, µs: 1, ms: 1e3, s: 1e6, m: 60e6, min: 60e6, h: 3600e6 };
const LONGEST_MICROSECONDS = 24 * MICROSECONDS.h;

/** Reads `500us`, `20 ms`, `30s`, `5m` or `1h` as microseconds. A bare number needs `bareUnit`, unless it is 0. */
export function parseDuration(text: string, field: string, bareUnit?: keyof typeof MICROSECONDS): number {
  const [, digits, unit = bareUnit] = /^(\d+(?:\.\d+)?) ?(us|µs|ms|s|m|min|h)?$/.exec(text.trim()) ?? [];
  if (Number(digits) === 0) return 0;
  const microseconds = Number(digits) * MICROSECONDS[unit as keyof typeof MICROSECONDS];
  if (microseconds <= LONGEST_MICROSECONDS) return Math.round(microseconds);
  throw invalidField(field, `${quote(text)} is not a time of up to 24h with its unit, such as 500us, 20ms or 30s`);
}

function scaled(value: number, base: number, units: readonly string[]): string {
  const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log(value) / Math.log(base) + 1e-9)));
  const amount = value / base ** power;
  return `${Number(amount.toFixed(amount < 10 ? 2 : amount < 100 ? 1 : 0))}${units[power]}`;
}

export function formatRate(bytesPerSecond: number): string {
  return scaled(bytesPerSecond * 8, 1000, ['bps', 'kbps', 'Mbps', 'Gbps', 'Tbps']);
}

export function formatSize(bytes: number): string {
  return scaled(bytes, 1024, ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB']);
}

export function formatCount(count: number): string {
  return scaled(count, 1000, ['', 'k', 'M', 'G']);
}
