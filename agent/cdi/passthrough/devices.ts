/** Finds the host's RDMA devices in sysfs. */
import { basename } from 'node:path';
import type { HostTree } from './tree.js';

export interface HostDevice {
  name: string;
  /** The rdma-core provider that drives it, if we can tell. */
  provider: string | undefined;
  verbsNode: string | undefined;
  /** For management datagrams; a device may have one for each port. */
  madNodes: string[];
}

/** Where the driver of the PCI or auxiliary device is named unlike the provider. */
const PROVIDER_OF_DRIVER = new Map([
  ['mlx5_core', 'mlx5'],
  ['mlx4_core', 'mlx4'],
  ['bnxt_en', 'bnxt_re'],
  ['ice', 'irdma'],
  ['i40e', 'irdma'],
  ['idpf', 'irdma'],
  ['qede', 'qedr'],
  ['hns3', 'hns'],
  ['hfi1', 'hfi1verbs'],
]);

/** Never by the device's name: udev and users rename devices. */
function providerOf(tree: HostTree, directory: string): string | undefined {
  // A software device may point at its Ethernet card's driver.
  const description = tree.text(`${directory}/node_desc`) ?? '';
  if (description === 'rxe' || tree.resolve(`${directory}/parent`)) return 'rxe';
  if (description.startsWith('Software iWARP')) return 'siw';
  const driver = tree.resolve(`${directory}/device/driver`);
  const module = driver && basename(driver).replace(/\..*/, '');
  return module && (PROVIDER_OF_DRIVER.get(module) ?? module);
}

function nodesByDevice(tree: HostTree, sysfsClass: string, pattern: RegExp): (device: string) => string[] {
  const nodes = tree
    .list(`/sys/class/${sysfsClass}`)
    .filter((name) => pattern.test(name) && tree.resolve(`/dev/infiniband/${name}`))
    .map((name) => ({ path: `/dev/infiniband/${name}`, owner: tree.text(`/sys/class/${sysfsClass}/${name}/ibdev`) }));
  return (device) => nodes.filter(({ owner }) => owner === device).map(({ path }) => path);
}

export function findDevices(tree: HostTree): HostDevice[] {
  const verbsNodes = nodesByDevice(tree, 'infiniband_verbs', /^uverbs\d+$/);
  const madNodes = nodesByDevice(tree, 'infiniband_mad', /^umad\d+$/);
  return tree.list('/sys/class/infiniband').map((name) => ({
    name,
    provider: providerOf(tree, `/sys/class/infiniband/${name}`),
    verbsNode: verbsNodes(name)[0],
    madNodes: madNodes(name),
  }));
}
