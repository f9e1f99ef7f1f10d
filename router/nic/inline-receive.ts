/**
 * Some devices deliver a small message inside its completion, and their provider then copies it to the request's
 * address in the process that polls. Our requests carry addresses that a tenant chose, and the router polls.
 */
import { VerbwayError } from '../../src/common/errors.js';
import type { NicDescription } from '../engine/nic.js';

/** Of hns devices. Their provider always asks for the feature, and has no setting for it. */
const HUAWEI = 0x19e5;

/** Call it before any device opens. It overrides the operator's value: mlx5 takes anything but "0" as yes. */
export function turnOffInlineReceive(): void {
  process.env.MLX5_SCATTER_TO_CQE = '0';
}

export function refuseInlineReceive(name: string, { vendorId }: Pick<NicDescription, 'vendorId'>): void {
  if (vendorId !== HUAWEI) return;
  throw new VerbwayError(
    'unavailable',
    `--backend verbs: cannot use ${name}: the hns provider would copy tenants' small messages into the router's ` +
      'own memory; choose another --device, or --backend soft',
  );
}
