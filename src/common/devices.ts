import type { EndpointView } from './schemas.js';

export const MOST_DEVICES = 32;

/** An endpoint's further devices count on from its first: vway0, vway1; mlx5_2, mlx5_3; db, db1. */
export function identityOfDevice(
  { deviceName, nodeGuid }: Pick<EndpointView, 'deviceName' | 'nodeGuid'>,
  device: number,
): Pick<EndpointView, 'deviceName' | 'nodeGuid'> {
  if (device === 0) return { deviceName, nodeGuid };
  return {
    deviceName: deviceName.replace(/\d*$/, (number) => String(BigInt(number) + BigInt(device))),
    nodeGuid: (BigInt(`0x${nodeGuid}`) ^ BigInt(device)).toString(16).padStart(16, '0'),
  };
}
