/**
 * Some devices deliver a small message inside its completion, and their provider then copies it to the request's
 * address in the process that polls. Our requests carry addresses that a tenant chose, and the router polls.
 */
import { messageOf } from '../../src/common/errors.js';
import type { NicCalls, NicDescription } from '../engine/nic.js';
import type { Marks } from './addressing.js';
import type { HostDevice } from './device-model.js';
import { unusable } from './host-port.js';
import { OwnQp } from './own-qp.js';
import { isAtomic, KINDS, type Kind, sizesOf, targetOn, trialShape, tryOnce } from './trial.js';

/** Of hns devices. Their provider always asks for the feature, and has no setting for it. */
const HUAWEI = 0x19e5;
const PAGE_BYTES = 4096;
const LARGEST_CARRIED_BYTES = 1024;
const UNTOUCHED = 0xa5;
const CURE = 'choose another --device, or --backend soft';

/** Call it before any device opens. It overrides the operator's value: mlx5 takes anything but "0" as yes. */
export function turnOffInlineReceive(): void {
  process.env.MLX5_SCATTER_TO_CQE = '0';
}

export function refuseInlineReceive(name: string, { vendorId }: Pick<NicDescription, 'vendorId'>): void {
  if (vendorId !== HUAWEI) return;
  throw unusable(
    `cannot use ${name}: the hns provider would copy tenants' small messages into the router's own memory; ${CURE}`,
  );
}

/** Does what a tenant could: registers memory under an address of the router's own, and has small messages arrive there. */
export async function proveNoInlineReceive(calls: NicCalls, device: HostDevice, marks: Marks): Promise<void> {
  const canary = Buffer.alloc(2 * PAGE_BYTES, UNTOUCHED);
  const iova = (calls.addressOf(canary) | BigInt(PAGE_BYTES - 1)) + 1n;
  const shape = { ...trialShape('RC'), bytes: PAGE_BYTES, iova };
  const ends: OwnQp[] = [];
  let failure: unknown;
  try {
    while (ends.length < 2) ends.push(await OwnQp.create(calls, device, shape));
    const [requester, responder] = ends as [OwnQp, OwnQp];
    await requester.connect(responder.card, device.port.address, marks);
    await responder.connect(requester.card, device.port.address, marks);
    for (const kind of (Object.keys(KINDS) as Kind[]).filter((each) => device.limits.hasAtomics || !isAtomic(each))) {
      for (const size of sizesOf(kind, LARGEST_CARRIED_BYTES))
        await tryOnce(requester, targetOn(responder), kind, size);
    }
  } catch (error) {
    failure = error;
  }
  await Promise.all(ends.map((end) => end.close()));
  if (canary.some((byte) => byte !== UNTOUCHED)) {
    const harm = "its provider copies small messages into the router's own memory, where a tenant could aim them";
    throw unusable(`cannot use ${device.port.device}: ${harm}; ${CURE}`);
  }
  if (failure) throw new Error(`a message to itself did not arrive whole: ${messageOf(failure)}`, { cause: failure });
}
