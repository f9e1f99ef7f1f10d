import { statSync } from 'node:fs';
import { beforeAll, describe, expect, it } from 'vitest';
import { runPair } from '../programs/pair.js';
import { eventually, needs, oneHost, ResidentSite, type Router, type Site, type SitePair } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';

const PORT = 'sys/class/infiniband/vway0/ports/1';

async function countersAt(site: Site) {
  const lines = await site.run(['sh', '-ec', `cd /${PORT}; grep -r . counters hw_counters`]);
  return Object.fromEntries([...lines.matchAll(/(\w+):(\d+)$/gm)].map(([, name, count]) => [name, Number(count)]));
}

describe.runIf(needs('userns', 'ib_write_bw'))('the counters in sysfs', () => {
  const scope = suiteScope();
  let router: Router;
  let pair: SitePair;
  beforeAll(async () => {
    const host = await oneHost(scope);
    [router, pair] = [host.router, await ResidentSite.pair(host)];
  });

  async function writeAndExpect(messages: number) {
    await runPair(pair, ['ib_write_bw', '-s', '4096', '-n', '100']);
    const [port_xmit_data, port_rcv_data] = [messages * 1024, messages * 1024];
    await eventually(async () => {
      expect(await countersAt(pair.client)).toMatchObject({
        port_xmit_data,
        port_xmit_packets: messages,
        port_rcv_data: 0,
      });
      expect(await countersAt(pair.server)).toMatchObject({
        port_rcv_data,
        port_rcv_packets: messages,
        symbol_error: 0,
      });
    });
  }

  it('count what finished programs moved, and go on after a restart', async () => {
    await writeAndExpect(100);
    await router.program.stop();
    await router.launch();
    await writeAndExpect(200);
  });

  it('rise in place while traffic runs, and count its failure', async () => {
    const attachments: { directory: string }[] = await router.api('GET', '/v1/attachments');
    const inodes = () =>
      attachments.map(({ directory }) => statSync(`${directory}/${PORT}/counters/port_xmit_data`).ino);
    const [files, before] = [inodes(), await countersAt(pair.client)];
    const traffic = await Traffic.start(pair, { timeout: 10 });
    await eventually(async () => (await countersAt(pair.client)).port_xmit_data > before.port_xmit_data);
    expect(inodes()).toEqual(files);
    traffic.responder.signalGroup('SIGKILL');
    await traffic.failure();
    await eventually(async () => (await countersAt(pair.client)).req_transport_retries_exceeded === 1);
  });
});
