import { LARGE_CASES } from './exceptions.js';
import { CASES } from './runner.js';
import { describeSetUps } from './set-ups.js';

const cases = CASES.filter((name) => !LARGE_CASES.includes(name));

describeSetUps([
  { way: 'direct', memory: 'staged', build: 'shipped', cases },
  { way: 'switch', memory: 'staged', build: 'shipped', cases },
  { way: 'flipping', memory: 'staged', build: 'sanitized', cases },
  { way: 'one host', memory: 'mapped', build: 'sanitized', cases },
  { way: 'two hosts', memory: 'staged', build: 'sanitized', cases },
]);
