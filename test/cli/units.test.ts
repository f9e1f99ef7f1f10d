import { describe, expect, it } from 'vitest';
import { canonicalIp, gidOf, ipOfGid, parseCidr } from '../../src/common/addresses.js';
import { formatRate, formatSize, parseDuration, parseRate, parseSize } from '../../src/common/units.js';

describe('a rate', () => {
  it.each([
    ['10Gbps', 1.25e9],
    ['10 Gbit/s', 1.25e9],
    ['10gbit', 1.25e9],
    ['10\u00a0Gb/s', 1.25e9],
    ['1.5GB/s', 1.5e9],
    ['100 MBps', 1e8],
    ['1GiB/s', 2 ** 30],
    ['100mbps', 12.5e6],
    ['1e9 bits/sec', 125e6],
  ])('%s is %d bytes a second', (text, bytes) => expect(parseRate(text)).toBe(bytes));

  it.each([
    ['10G', /ambiguous: write 10Gbps for bits or 10GB\/s for bytes/],
    ['10GBPS', /ambiguous/],
    ['10GB', /ambiguous/],
    ['1000000', /ambiguous/],
    ['1,5Gbps', /decimal point and no commas/],
    ['10Gbph', /unknown unit/],
    ['0Gbps', /leave it out for no limit/],
    ['-1Gbps', /cannot read/],
  ])('%s is refused', (text, message) => expect(() => parseRate(text)).toThrow(message));
});

describe('a size', () => {
  it.each([
    ['64Gi', 2 ** 36],
    ['64 GiB', 2 ** 36],
    ['64gib', 2 ** 36],
    ['64GB', 64e9],
    ['1.5M', 1.5e6],
    [4096, 4096],
  ])('%s is %d bytes', (text, bytes) => expect(parseSize(text)).toBe(bytes));

  it.each([
    ['64Gb', /write 64GiB or 64GB/],
    ['1.5', /add a unit/],
    ['9999PiB', /too large/],
  ])('%s is refused', (text, message) => expect(() => parseSize(text)).toThrow(message));
});

it('reads times, and wants a unit unless the flag has one', () => {
  expect(['500us', '1.5 ms', '2m', '0'].map((text) => parseDuration(text, 'delay'))).toEqual([500, 1500, 120e6, 0]);
  expect(parseDuration('3', '--timeout', 's')).toBe(3e6);
  expect(() => parseDuration('3', 'delay')).toThrow(/delay: "3" is not a time/);
});

it('prints rates and sizes in a form that it reads', () => {
  expect([0, 125, 1.25e9].map(formatRate)).toEqual(['0bps', '1kbps', '10Gbps']);
  expect([0, 1536, 2 ** 36].map(formatSize)).toEqual(['0B', '1.5KiB', '64GiB']);
});

it('gives each address one spelling, and guesses at none', () => {
  const spellings = ['::FFFF:10.0.0.1', 'FD00:0:0::01'].map((text) => canonicalIp(text));
  expect(spellings).toEqual(['10.0.0.1', 'fd00::1']);
  expect(spellings.map((ip) => ipOfGid(gidOf(ip)))).toEqual(spellings);
  for (const text of ['010.0.0.1', '10.1', 'fe80::1%eth0']) expect(() => canonicalIp(text)).toThrow(/not an IPv4/);
  expect(() => parseCidr('10.0.0.5/16')).toThrow(/write 10.0.0.0\/16/);
});
