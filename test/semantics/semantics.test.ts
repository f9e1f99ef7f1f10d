import { beforeAll, describe, it } from 'vitest';
import { needs, oneHost, pairWith, SANITIZED_BUILD, sanitizedInstallation, twoHosts } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { EXCEPTIONS } from './exceptions.js';
import { CASES, SemanticsRunner } from './runner.js';

const SETUPS = [
  { hosts: 1, memory: 'staged', build: 'shipped' },
  { hosts: 1, memory: 'mapped', build: 'shipped' },
  { hosts: 2, memory: 'staged', build: 'shipped' },
  // These two have between them both memory modes, the local path and the links.
  { hosts: 1, memory: 'mapped', build: 'sanitized' },
  { hosts: 2, memory: 'staged', build: 'sanitized' },
] as const;

const RUNNABLE = SETUPS.filter(
  ({ hosts, build }) => (hosts === 1 || needs('etcd')) && (build === 'shipped' || needs(SANITIZED_BUILD)),
);

describe.each(RUNNABLE)('$memory memory, $hosts host(s), $build', ({ hosts, memory, build }) => {
  const scope = suiteScope();
  let runner: SemanticsRunner;
  beforeAll(async () => {
    const options = build === 'sanitized' ? { installation: sanitizedInstallation(scope) } : {};
    const pair = await (hosts === 1 ? oneHost : twoHosts)(scope, options);
    runner = new SemanticsRunner(scope, pairWith(pair, { memory }));
  });
  const exceptions = {
    ...EXCEPTIONS[memory],
    ...(hosts === 2 && EXCEPTIONS['two hosts']),
    ...(build === 'sanitized' && EXCEPTIONS.sanitized),
  };
  for (const name of CASES.filter((name) => !(name in exceptions))) {
    it(name.replaceAll('_', ' '), () => runner.run(name), 180_000);
  }
});
