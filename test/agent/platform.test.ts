import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { checkPlatform, obstaclesOf } from '../../agent/kubelet/platform.js';
import { Serving } from '../../agent/kubelet/serving.js';
import { agentFindingsPath } from '../../src/common/paths.js';
import { needs, Router } from '../support/index.js';
import { testScope } from '../support/vitest.js';

function check(mounts: Record<string, string>, others = {}) {
  const root = testScope().directory();
  const directories = { runDir: join(root, 'run'), filesDir: join(root, 'my files') };
  for (const directory of Object.values(directories)) mkdirSync(directory);
  const lines = Object.entries(mounts).map(([name, typeAndOptions]) => {
    const [type, options] = typeAndOptions.split(' ');
    return `30 20 0:5 /x ${join(root, name).replaceAll(' ', '\\040')} ${options} shared:1 - ${type} none rw`;
  });
  const mountinfo = ['20 1 8:1 / / rw - ext4 /dev/sda1 rw', ...lines].join('\n');
  return checkPlatform(directories, { mountinfo, kernel: '6.12.1-x', securityLabel: 'unconfined\n', ...others });
}

it('finds nothing in the way on a usual node, whose /run is noexec', async () => {
  expect(await check({ run: 'tmpfs rw,noexec', my: 'nfs rw,noexec' })).toEqual([]);
});

it('names a noexec mount under the libraries', async () => {
  expect(await check({ 'my files': 'xfs rw,nosuid,noexec' })).toMatchObject([
    { outcome: 'fault', detail: expect.stringContaining('my files is mounted noexec') },
  ]);
});

it('names a file system without id mapping, to the pods that need it', async () => {
  const findings = await check({ run: 'tmpfs rw' }, { kernel: '6.1.0-28-amd64' });
  expect(obstaclesOf({ spec: {} }, findings)).toEqual([]);
  expect(obstaclesOf({ spec: { hostUsers: false } }, findings)).toMatchObject([
    { detail: expect.stringContaining('before Linux 6.3') },
  ]);
});

it("names SELinux's module until it is loaded", async () => {
  const securityLabel = 'system_u:system_r:spc_t:s0\0';
  expect(await check({}, { securityLabel, relabel: async () => {} })).toEqual([]);
  expect(
    await check({}, { securityLabel, relabel: () => Promise.reject(new Error('Invalid argument')) }),
  ).toMatchObject([{ subject: 'SELinux', fix: expect.stringContaining('semodule -i') }]);
});

it("tells a pod's author what is in the way", async () => {
  const events: string[] = [];
  const pods = { warn: async (_, message: string) => events.push(message) };
  new Serving({ metadata: {} }, { pods, obstacles: await check({ 'my files': 'xfs noexec' }) });
  expect(events).toEqual([expect.stringMatching(/is mounted noexec.*set the chart's filesDir/)]);
});

describe.runIf(needs('userns'))('doctor', () => {
  it("shows the agent's findings", async () => {
    const router = await Router.start(testScope());
    writeFileSync(agentFindingsPath(router.runDir), JSON.stringify(await check({ 'my files': 'xfs noexec' })));
    expect((await router.cli(['doctor']).finished()).output).toMatch(
      /FAULT +libraries: .* noexec.*\n +fix: .*filesDir/,
    );
  });
});
