import { gidOf, gidTableLength, gidTableOf } from '../../src/common/addresses.js';
import { queryDevice, queryGid, queryPort } from '../protocol/commands/verbs.js';
import { Mtu, PortState } from '../protocol/constants.js';
import { Refusal } from '../protocol/refusal.js';
import type { CommandTable } from '../sessions/table.js';
import { type PlanesOf, planeAt } from './data-plane.js';
import { checkPort, rateOf } from './limits.js';
import type { PortStates } from './port-states.js';

export function addDeviceCommands(table: CommandTable, planesOf: PlanesOf, ports: PortStates): void {
  table.add(queryDevice, ({ device }, { client }) => {
    const { limits } = planeAt(planesOf(client.endpoint), device);
    const quota = client.account.limits;
    return {
      maxMrSize: BigInt(limits.maxMrSize),
      maxQp: Math.min(quota.qps, limits.maxObjects.qps),
      maxQpWr: limits.maxQueueDepth,
      maxSge: limits.maxSge,
      maxInlineData: limits.maxInlineData,
      maxCq: quota.cqs,
      maxCqe: limits.maxCqe,
      maxMr: Math.min(quota.mrs, limits.maxObjects.mrs),
      maxMw: Math.min(quota.mws, limits.maxObjects.mws),
      maxPd: Math.min(quota.pds, limits.maxObjects.pds),
      maxAh: quota.ahs,
      maxSrq: Math.min(quota.srqs, limits.maxObjects.srqs),
      maxSrqWr: limits.maxSrqDepth,
      maxSrqSge: limits.maxSrqSge,
      maxQpRdAtom: limits.maxReadAtomic,
      maxMcastGrp: quota.multicastAttachments,
      maxMcastQpAttach: limits.maxMulticastMembers,
      deviceCapFlags: limits.capabilities,
      hasAtomics: Number(limits.hasAtomics),
    };
  });

  table.add(queryPort, ({ portNum, device }, { client }) => {
    checkPort(portNum, { quiet: true });
    const { limits, place } = planeAt(planesOf(client.endpoint), device);
    return {
      state: ports.isDown(client.endpoint, device) ? PortState.DOWN : PortState.ACTIVE,
      activeMtu: Mtu[4096],
      gidTblLen: gidTableLength(client.endpoint),
      maxMsgSz: limits.maxMessageBytes,
      activeWidth: place.width,
      activeSpeed: place.speed,
      megabits: rateOf(place).gigabits * 1000,
    };
  });

  table.add(queryGid, ({ portNum, index }, { client }) => {
    checkPort(portNum, { quiet: true });
    const { endpoint } = client;
    if (index >= gidTableLength(endpoint))
      throw new Refusal('EINVAL', 'bad_gid_index', `no GID has index ${index}`, { quiet: true });
    return { gid: Buffer.from(gidOf(gidTableOf(endpoint)[index] ?? '::')) };
  });
}
