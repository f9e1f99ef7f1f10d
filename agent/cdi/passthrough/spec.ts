/** The spec that hands the host's own devices to trusted containers. */
import { quote, VerbwayError } from '../../../src/common/errors.js';
import type { Mount } from '../../wiring/edits.js';
import { cdiMount, type Device, type Spec, specOf } from '../spec.js';
import { findDevices, type HostDevice } from './devices.js';
import { RdmaCore } from './libraries.js';
import { HostTree } from './tree.js';

export const PASSTHROUGH_KIND = 'verbway.dev/host-rdma';

const CM_NODE = '/dev/infiniband/rdma_cm';
const CDI_NAME = /^[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?$/;

interface Parts {
  name: string;
  nodes: string[];
  mounts: Mount[];
}

function whyUnusable({ name, verbsNode }: HostDevice): string | undefined {
  if (!CDI_NAME.test(name) || name === 'all') return 'CDI does not allow its name; change it with "rdma dev set"';
  return verbsNode ? undefined : 'it has no node in /dev/infiniband; load the module ib_uverbs';
}

function nodeOf(path: string): { path: string; permissions: string } {
  return { path, permissions: 'rw' };
}

export function passthroughSpec(root: string): { spec: Spec; warnings: string[] } {
  const tree = new HostTree(root);
  const warnings = new Set<string>();
  const usable = findDevices(tree).filter((device) => {
    const reason = whyUnusable(device);
    if (reason) warnings.add(`${quote(device.name)} is left out: ${reason}`);
    return !reason;
  });
  if (usable.length === 0) {
    throw new VerbwayError('not-found', [`no usable RDMA device under ${root}`, ...warnings].join('; '));
  }

  const core = new RdmaCore(tree, (message) => warnings.add(message));
  const shared = core.sharedMounts();
  const parts = usable.map(({ name, provider, verbsNode, madNodes }): Parts => {
    const installed = core.providers.find((candidate) => candidate.name === provider);
    if (!installed) {
      const which = provider ? `its provider ${quote(provider)} is not installed` : 'its provider is not known';
      warnings.add(`${name} will not open in a container: ${which} (see ibverbs-providers or libibverbs)`);
    }
    const nodes = [verbsNode ?? [], madNodes].flat();
    return { name, nodes, mounts: installed ? core.providerMounts(installed) : [] };
  });
  const all = {
    name: 'all',
    nodes: parts.flatMap(({ nodes }) => nodes),
    mounts: parts.flatMap(({ mounts }) => mounts),
  };

  const devices = [...parts, all].map(({ name, nodes, mounts }): Device => {
    const own = new Map(mounts.map((mount) => [mount.containerPath, mount]));
    for (const { containerPath } of shared) own.delete(containerPath);
    return { name, containerEdits: { deviceNodes: nodes.map(nodeOf), mounts: [...own.values()].map(cdiMount) } };
  });
  const hasCm = tree.resolve(CM_NODE) !== undefined;
  if (!hasCm) warnings.add(`${CM_NODE} is missing, so rdma_cm will not work; load the module rdma_ucm`);
  const edits = { deviceNodes: hasCm ? [nodeOf(CM_NODE)] : [], mounts: shared.map(cdiMount) };
  return { spec: specOf(PASSTHROUGH_KIND, devices, edits), warnings: [...warnings] };
}
