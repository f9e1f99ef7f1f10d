/** Wires an OCI bundle by editing its config.json, for gVisor and for runtimes without CDI. */
import { readFile, realpath, stat } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { parse, stringify } from 'lossless-json';
import { messageOf, VerbwayError } from '../../src/common/errors.js';
import { installedLibraries } from '../../src/common/installed.js';
import { RestClient } from '../../src/common/rest-client.js';
import type { AttachmentView, EndpointSpec } from '../../src/common/schemas.js';
import { isMapping } from '../../src/common/yaml-file.js';
import { bindToNetwork, creatingTenant } from '../wiring/binding.js';
import { bindOptions, CONTAINER_ENVIRONMENT, deviceMounts, type Mount, readOnly } from '../wiring/edits.js';
import { CONTAINER_ATTACHMENT_DIR, DEVICE_NODE, SYSFS_CLASSES } from '../wiring/layout.js';
import { type Network, networkOf, readNetwork, readNetworkAt } from '../wiring/network.js';
import { viewMounts, viewOf, writeViews } from '../wiring/static-files.js';
import { watchAttachment } from '../wiring/watch.js';
import { isOurList, preloadMounts } from './bundle-preload.js';
import { BUNDLE_LABEL, digestOf } from './containers.js';
import { closeGate, openGate } from './gate.js';
import { writeAtomically } from './spec.js';
import { hook } from './virtual-spec.js';

const PCI_DEVICES = '/sys/bus/pci/devices';

export interface BundleRequest {
  directory: string;
  runDir: string;
  endpoint: EndpointSpec;
  runtime: 'runsc' | 'runc';
}

/** The numbers are lossless-json's. */
interface IdMapping {
  containerID?: unknown;
  hostID?: unknown;
}

interface OciConfig {
  root?: { path?: unknown };
  process: { env?: string[] };
  mounts?: { destination: string; type?: string; source?: string; options?: string[] }[];
  hooks?: { poststop?: { path: string; args?: string[] }[] };
  linux?: { namespaces?: { type: string; path?: string }[]; devices?: unknown[]; gidMappings?: IdMapping[] };
}

function isListOf(value: unknown, check: (entry: unknown) => boolean = isMapping): boolean {
  return value === undefined || value === null || (Array.isArray(value) && value.every(check));
}

async function readConfig(path: string): Promise<OciConfig> {
  try {
    // Limits are often 2^64 - 1, which a number would round up to a value that no runtime accepts.
    const config = parse(new TextDecoder().decode(await readFile(path))) as Partial<OciConfig> | null;
    if (!isMapping(config?.process)) throw new Error('"process" is missing');
    const { process, mounts, hooks, linux } = config;
    if (!isListOf(process.env, (entry) => typeof entry === 'string')) throw new Error('"env" must list strings');
    if (![mounts, hooks?.poststop, linux?.namespaces, linux?.gidMappings].every((list) => isListOf(list))) {
      throw new Error('"mounts", "poststop", "namespaces" and "gidMappings" must list objects');
    }
    return config as OciConfig;
  } catch (cause) {
    throw new VerbwayError('invalid', `${path} is not an OCI configuration: ${messageOf(cause)}`, { cause });
  }
}

function networkNamespaceOf(config: OciConfig): { path?: string } | undefined {
  return config.linux?.namespaces?.find(({ type }) => type === 'network');
}

function networkOfBundle(config: OciConfig, bundleLabel: string): Network {
  const namespace = networkNamespaceOf(config);
  if (!namespace) return readNetwork('self');
  return namespace.path ? readNetworkAt(namespace.path) : networkOf(`bundle:${bundleLabel}`, []);
}

/** runc opens a mount's source before it enters the user namespace, and a rootless runsc stays the router's user. */
async function reachablePath(
  { runtime, runDir }: BundleRequest,
  config: OciConfig,
  attachment: AttachmentView,
): Promise<string> {
  const root = config.linux?.gidMappings?.find(({ containerID }) => Number(containerID ?? 0) === 0);
  if (runtime !== 'runsc' || !root || process.geteuid?.() !== 0) return attachment.directory;
  return openGate(runDir, attachment, Number(root.hostID ?? 0));
}

async function sysfsMounts(
  { runtime, runDir }: BundleRequest,
  config: OciConfig,
  attachmentDir: string,
): Promise<Mount[]> {
  if (runtime === 'runsc') {
    // gVisor's sysfs takes new mount points.
    return SYSFS_CLASSES.map((name) => readOnly(join(attachmentDir, 'sys/class', name), `/sys/class/${name}`));
  }
  const shared = join(runDir, 'bundles');
  await writeViews(shared);
  return viewMounts(viewOf(shared, networkNamespaceOf(config) ? 'private' : 'host'));
}

async function mountsFor(request: BundleRequest, config: OciConfig, attachmentDir: string): Promise<Mount[]> {
  const [bundle, root, libraries] = [resolve(request.directory), config.root?.path, installedLibraries(request.runDir)];
  return [
    ...deviceMounts(attachmentDir, libraries),
    ...(await sysfsMounts(request, config, attachmentDir)),
    ...(typeof root === 'string' ? await preloadMounts(bundle, resolve(bundle, root), libraries) : []),
  ];
}

function removeEarlierWiring(config: OciConfig): void {
  if (!config.mounts?.some(({ destination }) => destination === CONTAINER_ATTACHMENT_DIR)) return;
  const isOurs = (path: string): boolean =>
    path === DEVICE_NODE || /^\/dev\/verbway(-lib)?$|^\/sys\/class(\/infiniband(_verbs)?|\/\.spare)?$/.test(path);
  config.mounts = config.mounts.filter(({ destination, source }) => !isOurs(destination) && !isOurList(source));
  if (config.hooks?.poststop) {
    config.hooks.poststop = config.hooks.poststop.filter(({ args }) => !args?.includes('stop-bundle'));
  }
}

/** Good for one run of the container: its poststop hook deletes the attachment. */
export async function wireBundle(request: BundleRequest): Promise<void> {
  const path = join(await realpath(request.directory), 'config.json');
  const config = await readConfig(path);
  const client = new RestClient({ runDir: request.runDir });
  const label = digestOf(path);
  const network = networkOfBundle(config, label);
  const remove = async ({ id }: AttachmentView): Promise<void> => {
    await closeGate(request.runDir, id);
    await client.deleteAttachment(id);
  };
  for (const earlier of await client.listAttachments())
    if (earlier.labels[BUNDLE_LABEL] === label) await remove(earlier);
  const attachment = await bindToNetwork(client, network, request.endpoint, (binding) =>
    client.createAttachment({ ...creatingTenant(binding), labels: { [BUNDLE_LABEL]: label } }),
  );

  try {
    removeEarlierWiring(config);
    config.mounts ??= [];
    for (const mount of await mountsFor(request, config, await reachablePath(request, config, attachment))) {
      const { containerPath: destination, hostPath: source } = mount;
      // The bundle's own list of libraries to preload stays.
      if (isOurList(source) && config.mounts.some((other) => other.destination === destination)) continue;
      config.mounts.push({ destination, type: 'bind', source, options: bindOptions(mount) });
    }
    // perftest exits if it finds no PCI bus. gVisor shows one only for some devices that a bundle names.
    const lacksBus = request.runtime === 'runsc' && !config.linux?.devices?.length;
    if (lacksBus && !config.mounts.some(({ destination }) => destination === PCI_DEVICES)) {
      config.mounts.push({ destination: PCI_DEVICES, type: 'tmpfs', source: 'tmpfs', options: ['ro'] });
    }
    for (const [name, value] of Object.entries(CONTAINER_ENVIRONMENT)) {
      const others = (config.process.env ?? []).filter((entry) => !entry.startsWith(`${name}=`));
      config.process.env = [...others, `${name}=${value}`];
    }
    const { hookName: _, ...stop } = hook('poststop', request.runDir, 'stop-bundle', attachment.id);
    config.hooks = { ...config.hooks, poststop: [...(config.hooks?.poststop ?? []), stop] };
    await writeAtomically(path, `${stringify(config, null, 2)}\n`, (await stat(path)).mode & 0o777);
    watchAttachment(request.runDir, attachment, { network });
  } catch (error) {
    await remove(attachment);
    throw error;
  }
}
