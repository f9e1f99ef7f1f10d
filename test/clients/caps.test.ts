import { totalmem } from 'node:os';
import { expect, it, onTestFinished, vi } from 'vitest';
import { routerCaps } from '../../router/sessions/quotas.js';

it("the router's shared memory follows its cgroup or the host, unless it is set", () => {
  const limit = vi.spyOn(process, 'constrainedMemory');
  onTestFinished(() => limit.mockRestore());
  // Without a limit, Node gives 0 or the largest number, depending on the kind of cgroup.
  const caps = [2 ** 29, 0, 2 ** 64].map((bytes) => limit.mockReturnValue(bytes) && routerCaps().sharedBytes);
  const host = Math.floor(totalmem() * 0.75);
  expect([...caps, routerCaps(7).sharedBytes]).toEqual([384 * 2 ** 20, host, host, 7]);
});
