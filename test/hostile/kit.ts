import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Card } from '../clients/puppet.js';
import { Type } from '../clients/raw-abi.js';
import type { RawClient } from '../clients/raw-client.js';
import { connectedPair, type RawDevice } from '../clients/raw-device.js';
import type { Random } from './random.js';

type Memory = 'staged' | 'mapped';

/** What a misdeed works with. Whatever it opens is inspected and closed afterwards. */
export interface Kit {
  random: Random;
  victims: Card[];
  connect(): RawClient;
  /** On any of the hostile tenant's endpoints. */
  open(memory?: Memory): Promise<RawDevice>;
}

export type Misdeeds = Record<string, (kit: Kit) => Promise<void>>;

/** Two of its own processes, and the means to put work of every kind under way between them. */
export async function busyPair({ open, random }: Kit, memory?: Memory) {
  const [near, far] = [await open(memory), await open(memory)];
  const qpType = random.pick(['RC', 'RC', 'UC'] as const);
  const [ours, theirs] = await connectedPair(near, far, qpType);
  const types = [Type.WRITE, Type.SEND, Type.READ, Type.FETCH_ADD].slice(0, qpType === 'RC' ? 4 : 2);
  const post = (count: number) =>
    Array.from({ length: count }).flatMap(() => {
      const type = random.pick(types);
      const length = type === Type.FETCH_ADD ? 8 : random.pick([0, 1, 301, 4099, 65_537, 200_003]);
      return near.transport.post(ours, type, length, far.key);
    });
  const serve = async (turns: number, devices = [near, far]) => {
    for (let turn = 0; turn < turns; turn++) {
      for (const { transport } of devices) transport.serve().length = 0;
      await nextTurn();
    }
  };
  return { near, far, ours, theirs, post, serve };
}
