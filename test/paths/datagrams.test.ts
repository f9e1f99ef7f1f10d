import { beforeAll, describe, expect, it } from 'vitest';
import { built, needs, oneHost, type Program, qpsOf, type SitePair, twoHosts } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';

const LAYOUTS = Object.entries({ 'one host': oneHost, ...(needs('etcd') && { 'two hosts': twoHosts }) });

describe.each(LAYOUTS)('an address handle on %s', (layoutName, layout) => {
  const scope = suiteScope();
  let pair: SitePair;
  beforeAll(async () => {
    pair = await layout(scope);
  });

  function startEnd(end: 'sender' | 'receiver', tenant: string) {
    const program = pair[end === 'sender' ? 'client' : 'server'].start([built('datagram-end'), end], { tenant });
    testScope().defer(() => program.stop());
    return program;
  }

  const arrivals = (receiver: Program) => receiver.stdout.split('got').length - 1;

  async function sendUntil(sender: Program, receiver: Program, check: () => boolean | Promise<boolean>) {
    const [, card] = await receiver.printed(/card (\w+\n)/);
    await sender.until(String(check), () => {
      sender.write(card);
      return check();
    });
  }

  function reach(sender: Program, receiver: Program) {
    const before = arrivals(receiver);
    return sendUntil(sender, receiver, () => arrivals(receiver) > before);
  }

  /** Until the sender's tenant has had further datagrams counted as dropped. */
  async function miss(sender: Program, receiver: Program, tenant: string) {
    const dropped = () => pair.client.router.metric('verbway_tenant_dropped_datagrams_total', { tenant });
    const before = await dropped();
    await sendUntil(sender, receiver, async () => (await dropped()) > before + 2);
  }

  it('follows its address to a restarted container, and counts what is dropped in between', async () => {
    const tenant = 'restart';
    const [sender, first] = [startEnd('sender', tenant), startEnd('receiver', tenant)];
    await reach(sender, first);
    if (layoutName === 'one host') {
      const isDirect = async () => (await qpsOf(pair.client.router, tenant)).some(({ path }) => path === 'direct');
      await sendUntil(sender, first, isDirect);
    }
    await first.stop();
    await miss(sender, first, tenant);
    await reach(sender, startEnd('receiver', tenant));
  });

  it('reaches another tenant only while the two are peers', async () => {
    const setPeers = (tenant: string, peers: string[]) =>
      pair.client.router.api('PUT', `/v1/tenants/${tenant}`, { peers });
    await setPeers('x', ['y']);
    await setPeers('y', ['x']);
    const [sender, receiver] = [startEnd('sender', 'x'), startEnd('receiver', 'y')];
    await reach(sender, receiver);
    await setPeers('y', []);
    await miss(sender, receiver, 'x');
    const before = arrivals(receiver);
    await miss(sender, receiver, 'x');
    expect(arrivals(receiver)).toBe(before);
    await setPeers('y', ['x']);
    await reach(sender, receiver);
  });

  if (layoutName === 'two hosts') {
    it("works again after the other host's router was killed", async () => {
      const tenant = 'killed';
      const [sender, first] = [startEnd('sender', tenant), startEnd('receiver', tenant)];
      await reach(sender, first);
      await pair.server.router.program.stop('SIGKILL');
      await first.stop();
      await miss(sender, first, tenant);
      await pair.server.router.launch();
      await reach(sender, startEnd('receiver', tenant));
    });
  }
});
