import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, readdirSync, readFileSync, writeSync } from 'node:fs';
import { describe, expect, it, onTestFinished } from 'vitest';
import { cmOpen } from '../../router/protocol/commands/cm.js';
import { openRings } from '../../router/protocol/commands/session.js';
import { MAX_UNADMITTED_CONNECTIONS } from '../../router/sessions/listener.js';
import { closing, routerFixture } from '../clients/fixture.js';
import { Puppet } from '../clients/puppet.js';
import { Type } from '../clients/raw-abi.js';
import { RawClient } from '../clients/raw-client.js';
import type { Place } from '../clients/raw-device.js';
import { RawRings } from '../clients/raw-rings.js';
import { directPair } from '../hostile/direct-pair.js';
import { built, eventually, needs } from '../support/index.js';
import { testScope } from '../support/vitest.js';

const MSG_OOB = 1;

describe.runIf(needs('userns')).each([
  ['this kernel', {}],
  ['a kernel without SO_PASSRIGHTS', { LD_PRELOAD: built('no-passrights.so') }],
])('a descriptor whose close would block, on %s', (_, env) => {
  const fixture = routerFixture({ env });

  /** Gives the lingering socket's inode. The receiver is stopped meanwhile, so that it holds the last reference. */
  async function sendLingering(socket: number, { bytes = 8, flags = 0, program = fixture.router.program } = {}) {
    program.signalGroup('SIGSTOP');
    try {
      const sender = spawn(built('send-lingering'), [`${bytes}`, `${flags}`], {
        stdio: ['pipe', 'pipe', 'inherit', socket],
      });
      onTestFinished(() => void sender.kill());
      const outcome = String(await once(sender.stdout as NodeJS.ReadableStream, 'data'));
      expect(outcome).toMatch('LD_PRELOAD' in env ? /^sent \d+/ : /^(sent \d+|refused)/);
      return /\d+/.exec(outcome)?.[0];
    } finally {
      program.signalGroup('SIGCONT');
    }
  }

  /** The socket keeps its inode until its close has returned. Opening a device takes the event loop and the engine. */
  async function expectNobodyWaits(inode: string | undefined, meanwhile = () => {}) {
    const inodes = () =>
      readFileSync('/proc/net/tcp', 'utf8')
        .split('\n')
        .map((line) => line.trim().split(/\s+/)[9]);
    await eventually(() => {
      meanwhile();
      if (inode) expect(inodes().includes(inode), 'the router is still closing it').toBe(false);
      return true;
    });
    expect((await fixture.open()).key).not.toBe(0);
  }

  const greeted = async (place?: Place) => closing(await RawClient.greeted((place ?? (await fixture.place())).socket));

  it.each([8, 0])('in a command of %i bytes', async (bytes) => {
    const client = await greeted();
    const inode = await sendLingering(client.socket, { bytes });
    await expectNobodyWaits(inode);
    if (inode) await eventually(() => client.ended);
  });

  it('behind a command that ends the connection', async () => {
    const client = await greeted();
    fixture.router.program.signalGroup('SIGSTOP');
    client.send(Buffer.alloc(1));
    await expectNobodyWaits(await sendLingering(client.socket));
  });

  it('in the backlog of an attachment that is removed', async () => {
    const place = await fixture.place();
    const clients = Array.from({ length: MAX_UNADMITTED_CONNECTIONS + 1 }, () => closing(new RawClient(place.socket)));
    const inode = await sendLingering(clients[MAX_UNADMITTED_CONNECTIONS].socket);
    void fixture.router.request('DELETE', `/v1/attachments/${place.id}`);
    await expectNobodyWaits(inode);
  });

  it.each([
    ['as the engine reads it', 0, false],
    ['with an urgent byte', MSG_OOB, false],
    ['as the process leaves', 0, true],
  ])('on the doorbell, %s', async (_, flags, leaves) => {
    const client = await greeted();
    const [memory, doorbell] = (await client.call(openRings, {})).fds;
    const rings = closing(new RawRings(memory, doorbell));
    const inode = await sendLingering(doorbell, { bytes: 1, flags });
    if (leaves) client.close();
    await expectNobodyWaits(inode, () => rings.ring());
  });

  it.each([
    ['as the library reads it', 0],
    ['as the library leaves the channel', 1000],
  ])("on a direct channel's doorbell, %s", async (_, bytesAhead) => {
    const device = await fixture.open();
    const honest = new Puppet(testScope(), device.place);
    const { qp, card, channel } = await directPair(device, honest);
    if (bytesAhead > 0) {
      honest.program.signalGroup('SIGSTOP');
      const tasks = `/proc/${honest.program.pid}/task`;
      await eventually(() =>
        readdirSync(tasks).every((task) => /\) T /.test(readFileSync(`${tasks}/${task}/stat`, 'utf8'))),
      );
      writeSync(channel.doorbell, Buffer.alloc(bytesAhead));
      channel.send({ type: Type.WRAP });
    }
    const inode = await sendLingering(channel.doorbell, { bytes: 1, program: honest.program });
    if (inode) await eventually(() => channel.isAbandoned);
    // The program is not polling, so only its progress thread can answer.
    device.transport.request(qp, { type: Type.READ, messageBytes: 8, key: card.rkey, address: card.address });
    expect((await device.transport.next({ type: Type.RESPONSE })).payloadBytes).toBe(8);
  });

  it('on the socket for rdma_cm events', async () => {
    const [events] = (await (await greeted()).call(cmOpen, {})).fds;
    onTestFinished(() => closeSync(events));
    await expectNobodyWaits(await sendLingering(events));
  });
});
