import { describe, expect, it } from 'vitest';
import { hello, openRings } from '../../router/protocol/commands/session.js';
import { allocPd } from '../../router/protocol/commands/verbs.js';
import { MAX_UNADMITTED_CONNECTIONS } from '../../router/sessions/listener.js';
import { closing, expectRefusal, routerFixture } from '../clients/fixture.js';
import { PORT_BYTES } from '../clients/raw-abi.js';
import { HELLO, packetOf, RawClient } from '../clients/raw-client.js';
import { connectedPair, RawDevice, usageOf } from '../clients/raw-device.js';
import { eventually, needs, run } from '../support/index.js';

describe.runIf(needs('userns', 'prlimit'))('a router that runs short', () => {
  const fixture = routerFixture({ args: ['--max-shared-bytes', String(6 * PORT_BYTES)] });

  /** A connection that was there first; the function checks that it still carries data. */
  async function established() {
    const [writer, reader] = await fixture.openTwo();
    const [qp] = await connectedPair(writer, reader);
    const stillWorks = async () => {
      writer.memory.fill('intact');
      reader.memory.fill(0);
      await writer.write(qp, reader, writer.memory.length);
      expect(reader.memory.equals(writer.memory)).toBe(true);
      await writer.call(allocPd, {});
    };
    return stillWorks;
  }

  it('of descriptors refuses new work, keeps the old, and recovers', async () => {
    const stillWorks = await established();
    const place = await fixture.place();
    const early = closing(await RawClient.greeted(place.socket));
    const limit = (...args: string[]) => run(['prlimit', `--pid=${fixture.router.program.pid}`, ...args]);
    const usual = (await limit('--nofile', '--raw', '--noheadings', '--output=SOFT')).trim();
    // Every number below this is in use, so the router can open nothing.
    await limit('--nofile=12:');
    let waiting: Promise<unknown>;
    try {
      await expectRefusal(early.call(openRings, {}), 'ENOMEM', /out of memory or descriptors/);
      waiting = closing(new RawClient(place.socket)).call(hello, HELLO);
      await fixture.router.program.printed(/cannot accept a connection \(EMFILE\)/);
      await stillWorks();
    } finally {
      await limit(`--nofile=${usual}:`);
    }
    await waiting;
    await fixture.open(place);
  });

  it('of shared memory refuses new work, keeps the old, and recovers', async () => {
    const stillWorks = await established();
    const place = await fixture.place();
    const devices = [];
    for (let count = 0; count < 4; count++) devices.push(await eventually(() => fixture.open(place)));
    await expectRefusal(RawDevice.open(place), 'ENOMEM', /no more sharedBytes for any tenant/);
    await stillWorks();
    devices[0].close();
    await eventually(() => fixture.open(place));
  });

  it('lets silent connections delay their own attachment only', async () => {
    const [crowded, other] = [await fixture.place(), await fixture.place()];
    const silent = Array.from({ length: MAX_UNADMITTED_CONNECTIONS }, () => closing(new RawClient(crowded.socket)));
    const late = closing(new RawClient(crowded.socket)).call(hello, HELLO);
    closing(await RawClient.greeted(other.socket));
    expect(await usageOf(fixture.router, crowded.endpoint.tenant)).toEqual({});
    silent[0].close();
    await late;
  });

  it('charges for descriptors that a client leaves unread, until they have gone', async () => {
    const { socket, endpoint } = await fixture.place();
    const client = closing(await RawClient.greeted(socket));
    client.stopReading();
    client.send(packetOf(openRings, {}));
    // This waits behind openRings, so its refusal shows that the descriptors have been sent.
    client.send(packetOf(openRings, {}));
    await fixture.router.program.printed(/read the earlier replies before openRings/);
    client.send(Buffer.alloc(1));
    await fixture.holds(endpoint.tenant, { descriptors: 3 });
    client.close();
    await fixture.holds(endpoint.tenant, {});
  });
});
