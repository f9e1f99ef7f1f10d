import { readdirSync } from 'node:fs';
import { ROOT } from '../support/index.js';

/** The names of the libFuzzer programs in build/bin. */
export const fuzzers = () =>
  readdirSync(`${ROOT}/test/engine`)
    .filter((file) => file.endsWith('_fuzzer.cpp'))
    .map((file) => file.replace('_fuzzer.cpp', '-fuzzer'));
