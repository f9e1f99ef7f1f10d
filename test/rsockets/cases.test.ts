import { execFileSync } from 'node:child_process';
import { beforeAll, describe, it } from 'vitest';
import { built, needs, oneHost, ResidentSite, Site } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';

const casesOf = (program: string) => execFileSync(built(program), { encoding: 'utf8' }).trim().split('\n');

describe.runIf(needs('userns'))('sockets', () => {
  const scope = suiteScope();
  let site: Site;
  beforeAll(async () => {
    const { router, server } = await oneHost(scope);
    site = await ResidentSite.create(router, server.namespace);
  });

  // There the service thread's registrations pause the program's threads with a signal.
  it.runIf(process.arch === 'x64')('over RDMA with mapped memory, which interrupts no wait', async () => {
    const argv = [built('rsocket-cases'), ...site.namespace.addresses, 'callers_beyond_the_backlog_wait_their_turn'];
    await new Site(site.router, site.namespace, { tenant: 'mapped', memory: 'mapped' }).run(argv);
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
