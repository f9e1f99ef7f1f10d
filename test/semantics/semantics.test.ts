import { beforeAll, describe, it } from 'vitest';
import { needs, oneHost, pairWith, type Scope, type SitePair, twoHosts } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { type Configuration, EXCEPTIONS } from './exceptions.js';
import { CASES, SemanticsRunner } from './runner.js';

const LAYOUTS: [Configuration, (scope: Scope) => Promise<SitePair>][] = [
  ['staged', oneHost],
  ['mapped', async (scope) => pairWith(await oneHost(scope), { memory: 'mapped' })],
  ['two hosts', twoHosts],
];

describe.each(LAYOUTS.filter(([name]) => name !== 'two hosts' || needs('etcd')))('%s', (configuration, layout) => {
  const scope = suiteScope();
  let runner: SemanticsRunner;
  beforeAll(async () => {
    runner = new SemanticsRunner(scope, await layout(scope));
  });
  for (const name of CASES.filter((name) => !(name in EXCEPTIONS[configuration]))) {
    it(name.replaceAll('_', ' '), () => runner.run(name), 180_000);
  }
});
