import { describe, expect, it } from 'vitest';
import { rping } from '../cdi/workloads.js';
import { needs, run, tool, twoHosts, VERBWAY } from '../support/index.js';
import { testScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';

const nodeOf = (major: number) => tool(`node-${major}`, 'bin/node');
const MAJORS = [22, 24];

describe.runIf(needs('userns', 'etcd', 'rping', ...MAJORS.map(nodeOf)))('the same build', () => {
  it.each(MAJORS)('runs two hosts, their encrypted link and the commands on Node %i', async (major) => {
    expect(await run([nodeOf(major), '--version'])).toMatch(`v${major}.`);
    const installation = { command: [nodeOf(major), ...VERBWAY.slice(1)], prefix: [] };
    const hosts = await twoHosts(testScope(), { installation });
    const traffic = await Traffic.start(hosts);
    await traffic.advances(20);
    await traffic.finish();
    expect(await rping(hosts)).toMatch(/rdma-ping-2/);

    const [router] = hosts.routers;
    for (const command of [
      ['status', '--all'],
      ['cluster', 'init', `${router.stateDir}/tls`, 'a'],
      ['cdi', 'list'],
    ]) {
      expect(await router.cli(command).finished()).toMatchObject({ status: 0, stderr: '' });
    }
    const descriptors = ['sh', '-c', 'ls /proc/$$/fd; grep -h flags /proc/$$/fdinfo/[012]'];
    expect(await hosts.server.run(descriptors)).toBe(await hosts.server.namespace.run(descriptors));
    expect(await router.metric('verbway_peer_link_up')).toBe(1);
    expect(router.log).not.toMatch(/Node warns|"level":"(error|fatal)"/);
  });
});
