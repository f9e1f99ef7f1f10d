import { invalidField, quote } from '../common/errors.js';

/** For a flag that may be repeated. */
export function append(value: string, earlier: string[] = []): string[] {
  return [...earlier, value];
}

/** For a flag that may be repeated, or given a list with commas. */
export function collect(value: string, earlier: string[] = []): string[] {
  return [...earlier, ...value.split(',').map((item) => item.trim())];
}

/** The word that clears a setting. */
export const NONE = 'none';

export function textOrNone(value: string): string | undefined {
  return value === NONE ? undefined : value;
}

/** Anything else is passed on as it is, for the router to refuse by the field's name. */
export function numberOrNone(value: string): number | string | undefined {
  return /^\d+(e\d+)?$/.test(value) ? Number(value) : textOrNone(value);
}

export function keyValuePairs(flag: string, pairs: readonly string[] = []): [key: string, value: string][] {
  const values = new Map<string, string>();
  for (const pair of pairs) {
    const separator = pair.indexOf('=');
    if (separator < 1) throw invalidField(flag, `${quote(pair)} is not KEY=VALUE`);
    const [key, value] = [pair.slice(0, separator), pair.slice(separator + 1)];
    if ((values.get(key) ?? value) !== value) throw invalidField(flag, `${quote(key)} is given two values`);
    values.set(key, value);
  }
  return [...values];
}
