import { LARGE_CASES as cases } from './exceptions.js';
import { describeSetUps } from './set-ups.js';

describeSetUps([
  { way: 'direct', memory: 'staged', build: 'shipped', cases },
  { way: 'one host', memory: 'mapped', build: 'shipped', cases },
]);
