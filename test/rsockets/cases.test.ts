import { execFileSync } from 'node:child_process';
import { beforeAll, describe, it } from 'vitest';
import { built, needs, oneHost, ResidentSite, type Site } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';

const casesOf = (program: string) => execFileSync(built(program), { encoding: 'utf8' }).trim().split('\n');

describe.runIf(needs('userns'))('sockets', () => {
  const scope = suiteScope();
  let site: Site;
  beforeAll(async () => {
    const { router, server } = await oneHost(scope);
    site = await ResidentSite.create(router, server.namespace);
  });

  describe.each([
    ['of the kernel, which the cases are true of', 'socket-cases'],
    ['over RDMA', 'rsocket-cases'],
  ])('%s', (_, program) => {
    // The slow ones, which mostly sleep, are last in the list.
    it.concurrent.each(casesOf(program).reverse())('%s', async (name) => {
      await site.run([built(program), ...site.namespace.addresses, name]);
    });
  });
});
