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
import { EXCEPTIONS } from './exceptions.js';
import { SemanticsRunner } from './runner.js';

interface SetUp {
  /** `mapped` memory, and traffic between hosts, always take the switch. */
  way: Course | 'one host' | 'two hosts';
  memory: 'staged' | 'mapped';
  build: 'shipped' | 'sanitized';
  cases: string[];
}

export function describeSetUps(setUps: SetUp[]) {
  const runnable = setUps.filter(
    ({ way, build }) => (way !== 'two hosts' || needs('etcd')) && (build === 'shipped' || needs(SANITIZED_BUILD)),
  );

  describe.each(runnable)('$memory memory, $way, $build', ({ way, memory, build, cases }) => {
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
    if (course) it('took that course', () => steering?.assertTaken(cases.length > 20 ? 20 : 1));
  });
}
