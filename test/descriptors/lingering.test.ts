import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, readFileSync } from 'node:fs';
import { describe, expect, it, onTestFinished } from 'vitest';
import { cmOpen } from '../../router/protocol/commands/cm.js';
import { openRings } from '../../router/protocol/commands/session.js';
import { MAX_UNADMITTED_CONNECTIONS } from '../../router/sessions/listener.js';
import { closing, routerFixture } from '../clients/fixture.js';
import { RawClient } from '../clients/raw-client.js';
import type { Place } from '../clients/raw-device.js';
import { RawRings } from '../clients/raw-rings.js';
import { built, eventually, needs } from '../support/index.js';

const MSG_OOB = 1;

describe.runIf(needs('userns')).each([
  ['this kernel', {}],
  ['a kernel without SO_PASSRIGHTS', { LD_PRELOAD: built('no-passrights.so') }],
])('a descriptor whose close would block, on %s', (_, env) => {
  const fixture = routerFixture({ env });

  /** Gives the lingering socket's inode. The router is stopped meanwhile, so that it holds the last reference. */
  async function sendLingering(socket: number, { bytes = 8, flags = 0 } = {}) {
    const { program } = fixture.router;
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

  it('on the socket for rdma_cm events', async () => {
    const [events] = (await (await greeted()).call(cmOpen, {})).fds;
    onTestFinished(() => closeSync(events));
    await expectNobodyWaits(await sendLingering(events));
  });
});
