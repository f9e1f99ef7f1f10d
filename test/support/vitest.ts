import { afterAll, onTestFinished } from 'vitest';
import { Scope } from './scope.js';

/** A scope that closes after the enclosing `describe`, or file. */
export function suiteScope() {
  const scope = new Scope();
  afterAll(() => scope.close());
  return scope;
}

/** A scope that closes after the running test. Not for concurrent tests: use `withScope` there. */
export function testScope() {
  const scope = new Scope();
  onTestFinished(() => scope.close());
  return scope;
}
