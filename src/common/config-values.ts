import { isIP } from 'node:net';
import { resolve } from 'node:path';
import { invalidField, quote } from './errors.js';
import { parseSize } from './units.js';

/** Reads one setting. A flag or variable gives a string; a config file gives any YAML value. */
export type ValueReader<T> = (value: unknown, source: string) => T;

export const text: ValueReader<string> = (value, source) => {
  if (typeof value !== 'string' || value.trim() === '') throw invalidField(source, `must be text, not ${quote(value)}`);
  return value.trim();
};

export const path: ValueReader<string> = (value, source) => resolve(text(value, source));

export const size: ValueReader<number> = (value, source) => parseSize(text(value, source), source);

export const boolean: ValueReader<boolean> = (value, source) => {
  if (/^(true|yes|on|1)$/i.test(String(value))) return true;
  if (/^(false|no|off|0)$/i.test(String(value))) return false;
  throw invalidField(source, `must be true or false, not ${quote(value)}`);
};

export const ip: ValueReader<string> = (value, source) => {
  const address = text(value, source);
  if (isIP(address) === 0) throw invalidField(source, `${quote(value)} is not an IPv4 or IPv6 address`);
  return address;
};

export const host: ValueReader<string> = (value, source) => {
  const name = text(value, source);
  if (isIP(name) !== 0 || /^([a-z\d-]+\.)*[a-z][a-z\d-]*$/i.test(name)) return name;
  throw invalidField(source, `${quote(value)} is not an IP address or a DNS name; leave out any scheme and port`);
};

export function integer(minimum: number, maximum: number): ValueReader<number> {
  return (value, source) => {
    const number = typeof value !== 'object' && /^\s*\d+\s*$/.test(String(value)) ? Number(value) : Number.NaN;
    if (number >= minimum && number <= maximum) return number;
    throw invalidField(source, `must be a whole number from ${minimum} to ${maximum}, not ${quote(value)}`);
  };
}

/** An InfiniBand P_Key. YAML reads `0x8012` as a number by itself. */
export const partitionKey: ValueReader<number> = (value, source) => {
  const key = typeof value !== 'object' && /^\s*(0x[\da-f]+|\d+)\s*$/i.test(String(value)) ? Number(value) : 0;
  if (key <= 0xffff && (key & 0x7fff) !== 0) return key;
  throw invalidField(source, `must be a partition key such as 0x8012, not ${quote(value)}`);
};

export function oneOf<const Choice extends string>(...choices: Choice[]): ValueReader<Choice> {
  return (value, source) => {
    const choice = choices.find((candidate) => candidate === text(value, source).toLowerCase());
    if (choice === undefined) throw invalidField(source, `must be one of ${choices.join(', ')}, not ${quote(value)}`);
    return choice;
  };
}

/** A YAML list, items separated by commas, or a list of those. */
export function listOf<T>(item: ValueReader<T>): ValueReader<T[]> {
  return (value, source) =>
    [value].flat().flatMap((part) =>
      text(part, source)
        .split(',')
        .map((one) => item(one, source)),
    );
}

/** A list such as `2,4-7`, as taskset(1) takes it. */
export const cpuList: ValueReader<number[]> = (value, source) => {
  const cpu = integer(0, 1023);
  const cpus = listOf(text)(value, source).flatMap((range) => {
    const bounds = range.split('-').map((bound) => cpu(bound, source));
    const [first = 0, last = first] = bounds;
    if (bounds.length > 2 || last < first) throw invalidField(source, `${quote(range)} is not a range such as 4-7`);
    return Array.from({ length: last - first + 1 }, (_, offset) => first + offset);
  });
  return [...new Set(cpus)];
};

export interface ListenAddress {
  host: string;
  port: number;
}

export const listenAddress: ValueReader<ListenAddress> = (value, source) => {
  const match = /^(?:\[([0-9a-f:.]+)\]|([\w.-]*)):(\d+)$/i.exec(text(value, source));
  if (!match) throw invalidField(source, `${quote(value)} is not HOST:PORT, such as 127.0.0.1:7470 or [::]:7470`);
  return { host: match[1] ?? (match[2] || '0.0.0.0'), port: integer(0, 65535)(match[3], source) };
};
