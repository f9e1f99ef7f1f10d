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
  cases: string[];
}

const SMALL_CASES = CASES.filter((name) => !LARGE_CASES.includes(name));

const SETUPS: SetUp[] = [
  { way: 'direct', memory: 'staged', build: 'shipped', cases: CASES },
  { way: 'switch', memory: 'staged', build: 'shipped', cases: SMALL_CASES },
  { way: 'one host', memory: 'mapped', build: 'shipped', cases: LARGE_CASES },
  { way: 'flipping', memory: 'staged', build: 'sanitized', cases: SMALL_CASES },
  { way: 'one host', memory: 'mapped', build: 'sanitized', cases: SMALL_CASES },
  { way: 'two hosts', memory: 'staged', build: 'sanitized', cases: SMALL_CASES },
];

const RUNNABLE = SETUPS.filter(
  ({ way, build }) => (way !== 'two hosts' || needs('etcd')) && (build === 'shipped' || needs(SANITIZED_BUILD)),
);

describe.each(RUNNABLE)('$memory memory, $way, $build', ({ way, memory, build, cases }) => {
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
  for (const name of cases.filter((name) => !(name in EXCEPTIONS[memory]))) {
    it(name.replaceAll('_', ' '), () => runner.run(name), 180_000);
  }
  if (course) it('took that course', () => steering?.assertTaken(20));
});
