import { expect, it } from 'vitest';
import { usageOf } from '../clients/raw-device.js';
import { built, eventually, needs, oneHost } from '../support/index.js';
import { testScope } from '../support/vitest.js';
import { restart } from './restart.js';

it.runIf(needs('userns'))('a restart is a pause for an XRC domain that two processes share', async () => {
  const { router, server } = await oneHost(testScope());
  await router.api('PUT', '/v1/tenants/default', { direct: false });
  const ticker = server.start([built('xrc-ticker')]);
  await ticker.printed(/round 0/);
  const before = await usageOf(router, 'default');
  // Two initiators, the target, and its leg to each SRQ.
  expect(before).toMatchObject({ qps: 5, srqs: 2, pds: 4 });

  for (const round of [1, 2]) {
    await restart(router, 'SIGKILL', () => ticker.write('\n'));
    await ticker.printed(new RegExp(`round ${round}`));
    await eventually(async () => expect(await usageOf(router, 'default')).toEqual(before));
  }
  ticker.child.stdin?.end();
  await ticker.succeeded();
  await eventually(async () => expect(await usageOf(router, 'default')).toEqual({}));
});
