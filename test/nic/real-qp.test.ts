// A modified library may ask for any transition.
import { describe, expect, it } from 'vitest';
import { RealQp } from '../../router/nic/real-qp.js';
import { QpEvent, QpMask, QpState } from '../../router/protocol/constants.js';

const { RESET, INIT, RTR, RTS, SQD, SQE, ERR } = QpState;
const ADDRESS = { gid: 'a'.repeat(32), lid: 0, ethernet: true, mtu: 5 };

/** A real QP on a device that accepts everything. */
function realQp({ acquire = async () => ADDRESS, drainQp = async () => {}, srq = undefined as unknown } = {}) {
  const steps: (number | string)[] = [];
  const nothing = async () => {};
  const calls = {
    ...{ setQpState: nothing, beginHalt: nothing, resetQp: nothing, drainQp },
    modifyQp: async (_: unknown, { state }: { state: number }) => void steps.push(state),
    finishHalt: async () => void (srq && steps.push('flushed')),
    detachQp: async () => void steps.push('detached'),
  };
  const host = {
    calls,
    engine: { catchUp: nothing, postEvent: nothing },
    grants: { acquire, stopped: nothing, hangUp: nothing, beforeReset: nothing },
    port: { number: 1, address: ADDRESS },
    settled: Promise.resolve(),
    marksOf: () => ({ dscp: 0, serviceLevel: 0 }),
  };
  const qp = new RealQp(host as never, { client: {}, type: 'RC', srq } as never, {} as never, 17);
  const change = (qpState: number, mask = 0) => ({ mask, epoch: 0, attr: { qpState, pathMtu: 5 } }) as never;
  const move = (state: number) => qp.modify(change(state));
  const connect = async (state: number = RTR) => {
    qp.checkConnection(change(state, QpMask.AV));
    await qp.modify(change(state, QpMask.AV), { host: 'b', endpointId: 'peer' } as never);
  };
  return { qp, steps, move, connect };
}

describe('a real QP', () => {
  it('passes INIT only with an address, and takes one only there', async () => {
    const { steps, move, connect } = realQp();
    await expect(connect()).rejects.toThrow('from INIT to RTR');
    await move(INIT);
    for (const state of [RTR, RTS, SQD, SQE, 99]) await expect(move(state)).rejects.toThrow('with an address');
    await expect(connect(RTS)).rejects.toThrow('from INIT to RTR');
    await connect();
    await expect(connect()).rejects.toThrow('from INIT to RTR');
    await expect(move(INIT)).rejects.toThrow('with an address');
    await move(RTS);
    await move(SQD);
    expect(steps).toEqual([INIT, RTR, RTS]);
  });

  it('does not connect without a grant', async () => {
    const { steps, move, connect } = realQp({ acquire: () => Promise.reject(new Error('denied')) });
    await move(INIT);
    await expect(connect()).rejects.toThrow('denied');
    await expect(move(RTS)).rejects.toThrow('with an address');
    expect(steps).toEqual([INIT]);
  });

  it('stays halted until it is reset, even if it was cut while it asked for its grant', async () => {
    const { qp, steps, move, connect } = realQp({ acquire: () => qp.fail(QpEvent.FATAL).then(() => ADDRESS) });
    await move(INIT);
    await connect();
    for (const state of [INIT, RTR, RTS]) await move(state);
    await qp.reset(1);
    await expect(move(RTS)).rejects.toThrow('with an address');
    expect(steps).toEqual([INIT, ERR, RESET]);
  });

  it("is flushed only once the device has completed the last of its SRQ's receives", async () => {
    const { qp, steps, move } = realQp({ srq: {} });
    await move(INIT);
    const halted = move(ERR);
    await new Promise(setImmediate);
    expect(steps).toEqual([INIT, ERR]);
    qp.lastReceiveReached();
    await halted;
    expect(steps).toEqual([INIT, ERR, 'flushed']);
  });

  it("goes only when a slow reader has its last receives, which hold its SRQ's slots", async () => {
    const drainQp = async () => {
      if (steps.push('drain') < 3) throw Object.assign(new Error('no room'), { code: 'EAGAIN' });
    };
    const { qp, steps } = realQp({ drainQp, srq: {} });
    await qp.destroy();
    expect(steps).toEqual(['drain', 'drain', 'drain', 'detached']);
  });
});
