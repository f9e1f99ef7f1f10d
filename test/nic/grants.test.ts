import { pino } from 'pino';
import { describe, expect, it } from 'vitest';
import { type Envelope, Peers } from '../../router/cluster/peers.js';
import { Grants } from '../../router/nic/grants.js';
import { eventually } from '../support/index.js';

const RC = 2;
const UC = 3;

/** Routers a and b, joined in memory. While `cut`, what they send waits. */
function cluster({ settled = Promise.resolve(), timeoutMs = 30_000 } = {}) {
  const held: (() => void)[] = [];
  let cut = false;
  const hosts = Object.fromEntries(
    ['a', 'b'].map((id) => {
      const peers = new Peers(id, pino({ level: 'silent' }));
      peers.useTransport({
        failure: () => undefined,
        send: (to: string, envelope: Envelope) => {
          const deliver = () => hosts[to].peers.receive(id, envelope);
          if (cut) held.push(deliver);
          else queueMicrotask(deliver);
        },
      });
      const address = () => ({ gid: id.repeat(32), lid: 0, ethernet: true, mtu: 5 });
      const mayTalk = (tenant: string, other: string) => tenant === other;
      const isHosted = async (host: string, tenant: string, endpointId: string) => endpointId === `${tenant}-${host}`;
      return [id, { peers, grants: new Grants({ peers, address, mayTalk, hosts: isHosted, settled, timeoutMs }) }];
    }),
  ) as Record<string, { peers: Peers; grants: Grants }>;

  function qp(host: string, qpn: number, { tenant = 'blue', type = RC } = {}) {
    const { grants } = hosts[host];
    const party = {
      ...{ host, qpn, tenant, type, endpointId: `${tenant}-${host}`, severed: false },
      sever: async () => {
        party.severed = true;
        grants.stopped(party);
      },
      connect: (target: { host: string; endpointId: string; qpn: number }) =>
        grants.acquire(party, { host: target.host, endpointId: target.endpointId, qpn: target.qpn }),
      reset: () => {
        grants.stopped(party);
        return grants.beforeReset(party);
      },
      destroy: () => {
        grants.stopped(party);
        return grants.remove(party);
      },
    };
    grants.add(party);
    return party;
  }
  function partition() {
    cut = true;
    return () => {
      cut = false;
      for (const deliver of held.splice(0)) deliver();
    };
  }
  return { hosts, qp, partition, waiting: () => held.length };
}

async function connected(options?: Parameters<typeof cluster>[0]) {
  const world = cluster(options);
  const [left, right] = [world.qp('a', 1), world.qp('b', 2)];
  await Promise.all([left.connect(right), right.connect(left)]);
  return { ...world, left, right };
}

const isPending = (promise: Promise<unknown>) =>
  Promise.race([promise.then(() => false), new Promise((resolve) => setImmediate(resolve, true))]);

describe('grants', () => {
  it("give the address of the target's host", async () => {
    const { qp } = cluster();
    expect((await qp('a', 1).connect(qp('b', 2))).gid).toBe('b'.repeat(32));
  });

  it("say the same of a QP that is missing, another endpoint's, another tenant's or of another type", async () => {
    const { qp } = cluster();
    const [own, foreign] = [qp('b', 2), qp('b', 3, { tenant: 'red' })];
    const targets = [{ ...own, qpn: 99 }, { ...own, qpn: foreign.qpn }, foreign, qp('b', 4, { type: UC })];
    for (const [index, target] of targets.entries()) {
      await expect(qp('a', 10 + index).connect(target)).rejects.toMatchObject({ reason: 'no_such_qp' });
    }
  });

  it('go only to the router that hosts the asking endpoint', async () => {
    const { qp } = cluster();
    const impostor = Object.assign(qp('a', 1), { endpointId: 'blue-c' });
    await expect(impostor.connect(qp('b', 2))).rejects.toMatchObject({ reason: 'no_such_qp' });
  });

  it('let no third QP into a connection', async () => {
    const { qp, right } = await connected();
    await expect(qp('a', 3).connect(right)).rejects.toMatchObject({ reason: 'qp_taken' });
  });

  it('stop an early grantee before its target connects to another QP', async () => {
    const { qp } = cluster();
    const [early, target, chosen] = [qp('a', 1), qp('b', 2), qp('a', 3)];
    await early.connect(target);
    await target.connect(chosen);
    expect(early.severed).toBe(true);
    await chosen.connect(target);
    expect(chosen.severed).toBe(false);
  });

  it.each(['reset', 'destroy'] as const)('hold a %s until the grantee has stopped', async (step) => {
    const { left, right, partition, waiting } = await connected();
    const heal = partition();
    const done = right[step]();
    await eventually(() => waiting() > 0);
    expect(await isPending(done)).toBe(true);
    heal();
    await done;
    expect(left.severed).toBe(true);
  });

  it('let both ends reset at once, or one reconnect before the other has reset', async () => {
    const { left, right } = await connected();
    await Promise.all([left.reset(), right.reset()]);
    await Promise.all([left.connect(right), right.connect(left)]);
    await left.reset();
    left.severed = false;
    await left.connect(right);
    await right.reset();
    await right.connect(left);
    expect(left.severed).toBe(false);
  });

  it('free a number, and stop its QPs, once the other host is lost', async () => {
    const { hosts, left, right, partition } = await connected();
    partition();
    const done = right.destroy();
    hosts.b.peers.hostLost('a');
    await done;
    hosts.a.peers.hostLost('b');
    expect(left.severed).toBe(true);
  });

  it('stop only cross-host QPs when the lease is lost, and start none', async () => {
    const { hosts, qp, left } = await connected();
    const local = qp('a', 3);
    await local.connect(qp('a', 4));
    hosts.a.grants.setLease(false);
    expect([left.severed, local.severed]).toEqual([true, false]);
    await expect(qp('a', 5).connect(qp('b', 6))).rejects.toMatchObject({ reason: 'no_lease' });
  });

  it("wait until an earlier run's grants have lapsed", async () => {
    let lapse = () => {};
    const settled = new Promise<void>((resolve) => {
      lapse = resolve;
    });
    const { qp } = cluster({ settled });
    const connecting = qp('a', 1).connect(qp('b', 2));
    expect(await isPending(connecting)).toBe(true);
    lapse();
    await connecting;
  });
});
