/** What the kernel would show in /sys/class for an endpoint's device. The constants match native/verbs/query.c. */
import { gidOf, gidTableLength, gidTableOf, isLoopback } from '../../src/common/addresses.js';
import { INTERFACES_LABEL } from '../../src/common/interfaces.js';
import type { Endpoint } from '../registry/registry.js';
import { type DevicePlace, rateOf } from '../verbs/limits.js';
import { ZERO_COUNTERS } from './counter-files.js';

/** Contents by path below /sys/class, without the final newline. */
export type SysfsFiles = Map<string, string>;

/** Where `device/driver` leads. Programs read the driver's name from the link. */
export const DRIVER = 'drivers/verbway';

const CAPABILITIES = '0x04010000'; // IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS

function inGroupsOfFour(hex: string): string {
  return hex.replace(/.{4}(?!$)/g, '$&:');
}

/** The name becomes part of a path, and the label is a caller's text. */
function interfaceOf(endpoint: Endpoint, ip: string): string {
  const name = endpoint.labels[INTERFACES_LABEL]?.split('/')[endpoint.addresses.indexOf(ip)] ?? '';
  if (/^[!-~]{1,15}$/.test(name) && name !== '.' && name !== '..') return name;
  return isLoopback(ip) ? 'lo' : 'eth0';
}

export function portStateFiles({ deviceName }: Endpoint, portDown: boolean): SysfsFiles {
  return new Map([
    [`infiniband/${deviceName}/ports/1/state`, portDown ? '1: DOWN' : '4: ACTIVE'],
    [`infiniband/${deviceName}/ports/1/phys_state`, portDown ? '3: Disabled' : '5: LinkUp'],
  ]);
}

function inDevice({ deviceName }: Endpoint, files: Record<string, string>): SysfsFiles {
  return new Map(Object.entries(files).map(([path, text]) => [`infiniband/${deviceName}/${path}`, text]));
}

/** Programs take the first entry of `device/net` for the device's interface, so it has only this one. */
export function primaryInterfaceOf(endpoint: Endpoint): string {
  return interfaceOf(endpoint, endpoint.addresses[0] as string);
}

export function addressFiles(endpoint: Endpoint): SysfsFiles {
  const device: Record<string, string> = { [`device/net/${primaryInterfaceOf(endpoint)}/dev_port`]: '0' };
  const gids = gidTableOf(endpoint);
  for (let index = 0; index < gidTableLength(endpoint); index++) {
    const ip = gids[index];
    device[`ports/1/gids/${index}`] = inGroupsOfFour(Buffer.from(gidOf(ip ?? '::')).toString('hex'));
    device[`ports/1/gid_attrs/types/${index}`] = 'RoCE v2';
    if (ip !== undefined) device[`ports/1/gid_attrs/ndevs/${index}`] = interfaceOf(endpoint, ip);
  }
  return inDevice(endpoint, device);
}

/** The files that never change. */
export function deviceFiles(endpoint: Endpoint, place: DevicePlace): SysfsFiles {
  const guid = inGroupsOfFour(endpoint.nodeGuid);
  const device: Record<string, string> = {
    node_type: '1: CA',
    node_desc: 'Verbway virtual device',
    node_guid: guid,
    sys_image_guid: guid,
    fw_ver: '1.0.0',
    hw_rev: '0x0',
    hca_type: 'Verbway',
    'device/numa_node': String(place.numaNode),
    'ports/1/link_layer': 'Ethernet',
    'ports/1/rate': rateOf(place).text,
    'ports/1/cap_mask': CAPABILITIES,
    'ports/1/lid': '0x0',
    'ports/1/lid_mask_count': '0',
    'ports/1/sm_lid': '0x0',
    'ports/1/sm_sl': '0',
    'ports/1/pkeys/0': '0xffff',
  };
  for (const name of ZERO_COUNTERS) device[`ports/1/${name}`] = '0';

  return new Map([
    ...inDevice(endpoint, device),
    ['infiniband_verbs/abi_version', '6'],
    ['infiniband_verbs/uverbs0/abi_version', '1'],
    ['infiniband_verbs/uverbs0/ibdev', endpoint.deviceName],
    // The node is /dev/null under another name.
    ['infiniband_verbs/uverbs0/dev', '1:3'],
  ]);
}
