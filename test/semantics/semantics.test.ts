import { beforeAll, describe, it } from 'vitest';
import {
  type Course,
  needs,
  oneHost,
  pairWith,
  SANITIZED_BUILD,
  Steering,
  sanitizedInstallation,
  twoHosts,
} from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { EXCEPTIONS, LARGE_CASES } from './exceptions.js';
import { CASES, SemanticsRunner } from './runner.js';

interface SetUp {
  /** `mapped` memory, and traffic between hosts, always take the switch. */
  way: Course | 'one host' | 'two hosts';
  memory: 'staged' | 'mapped';
  build: 'shipped' | 'sanitized';
  large?: true;
}

const SETUPS: SetUp[] = [
  { way: 'direct', memory: 'staged', build: 'shipped', large: true },
  { way: 'switch', memory: 'staged', build: 'shipped' },
  { way: 'one host', memory: 'mapped', build: 'shipped', large: true },
  { way: 'flipping', memory: 'staged', build: 'sanitized' },
  { way: 'one host', memory: 'mapped', build: 'sanitized' },
  { way: 'two hosts', memory: 'staged', build: 'sanitized' },
];

const RUNNABLE = SETUPS.filter(
  ({ way, build }) => (way !== 'two hosts' || needs('etcd')) && (build === 'shipped' || needs(SANITIZED_BUILD)),
);

describe.each(RUNNABLE)('$memory memory, $way, $build', ({ way, memory, build, large }) => {
  const scope = suiteScope();
  const course = way === 'one host' || way === 'two hosts' ? undefined : way;
  let steering: Steering | undefined;
  let runner: SemanticsRunner;
  beforeAll(async () => {
    const options = build === 'sanitized' ? { installation: sanitizedInstallation(scope) } : {};
    const pair = await (way === 'two hosts' ? twoHosts : oneHost)(scope, options);
    steering = course && (await Steering.start(scope, pair.server.router, course));
    runner = new SemanticsRunner(scope, pairWith(pair, { memory }), course === 'switch' ? undefined : steering);
  });
  for (const name of CASES.filter((name) => !(name in EXCEPTIONS[memory]) && (large || !LARGE_CASES.includes(name)))) {
    it(name.replaceAll('_', ' '), () => runner.run(name), 180_000);
  }
  if (course) it('took that course', () => steering?.assertTaken(20));
});
