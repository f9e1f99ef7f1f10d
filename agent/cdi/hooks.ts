/** The OCI hooks that give each container an attachment of its own. They run on the host. */
import { spawn } from 'node:child_process';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { CONTAINER_LABEL, CONTAINER_NAME_LABEL } from '../../src/common/container-label.js';
import { VerbwayError } from '../../src/common/errors.js';
import { installedLibraries } from '../../src/common/installed.js';
import { DEFAULT_TENANT } from '../../src/common/limits.js';
import { RouterUnreachableError } from '../../src/common/rest-client.js';
import type { AttachmentView, Binding, EndpointSpec, MemoryMode } from '../../src/common/schemas.js';
import { bindToNetwork, creatingTenant } from '../wiring/binding.js';
import { runHelper } from '../wiring/helper.js';
import { readNetwork } from '../wiring/network.js';
import { watchAttachment } from '../wiring/watch.js';
import { containerNameOf } from './container-name.js';
import {
  BUNDLE_LABEL,
  digestOf,
  identityOf,
  PROCESS_LABEL,
  readProcessFile,
  removeAttachments,
  removeEndedContainers,
} from './containers.js';
import { closeGate } from './gate.js';
import { hookClient, hookLogPath } from './hook-access.js';
import { ENDPOINT_PREFIX, hookArguments } from './virtual-spec.js';

/** What the runtime writes to a hook's standard input. */
export interface ContainerState {
  id: string;
  pid: number;
  bundle: string;
  annotations?: Record<string, string>;
}

/** What the process that waits for a container's network needs to know. */
export interface LateBinding {
  attachmentId: string;
  endpoint: EndpointSpec;
  pid: number;
  identity: string;
  /** A digest of the runtime's own command line, which the process has until the container starts. */
  runtimeCommand: string;
}

function parseState(text: string): ContainerState {
  try {
    const state = JSON.parse(text) as ContainerState;
    if (typeof state.id === 'string' && typeof state.bundle === 'string') return state;
  } catch {
    // Reported below, like any other input that is not a state.
  }
  throw new VerbwayError('invalid', "a hook is run by the container runtime, with the container's state as its input");
}

/** An image may set annotations, so they choose nothing that matters to isolation. The router checks the values. */
function endpointOf(tenant: string, { id, bundle, annotations = {} }: ContainerState): EndpointSpec {
  const name = containerNameOf(id, bundle);
  return {
    tenant,
    deviceName: annotations['verbway.dev/device-name'],
    memory: annotations['verbway.dev/memory'] as MemoryMode | undefined,
    labels: { [CONTAINER_LABEL]: id.slice(0, 64), ...(name && { [CONTAINER_NAME_LABEL]: name }) },
  };
}

function creatingDefaultTenant(binding: Binding): Binding {
  return binding.endpoint?.tenant === DEFAULT_TENANT ? creatingTenant(binding) : binding;
}

function bundleLabelOf(state: ContainerState): string {
  return digestOf(`${state.bundle}\0${state.id}`);
}

function commandOf(pid: number): string {
  return digestOf(readProcessFile(pid, 'cmdline') ?? '');
}

/** Docker sets up the network after this hook, and some versions of runc run poststart hooks before that too. */
function bindOnceStarted(runDir: string, bundle: string, late: LateBinding): void {
  const log = openSync(hookLogPath(runDir, bundle), 'a', 0o600);
  const args = hookArguments(runDir, 'bind', JSON.stringify(late));
  spawn(process.execPath, args, { cwd: '/', detached: true, stdio: ['ignore', 'ignore', log] }).unref();
  closeSync(log);
}

async function onCreate(runDir: string, device: string, state: ContainerState): Promise<void> {
  const client = hookClient(runDir);
  const identity = identityOf(state.pid);
  if (!identity) throw new VerbwayError('not-found', `the container's process ${state.pid} has gone`);
  if ((await removeEndedContainers(client)).some(({ labels }) => labels[PROCESS_LABEL] === identity)) {
    throw new VerbwayError('conflict', 'a container takes one verbway.dev/rdma device');
  }

  const labels = { [BUNDLE_LABEL]: bundleLabelOf(state), [PROCESS_LABEL]: identity };
  const attach = (binding: Binding): Promise<AttachmentView> =>
    client.createAttachment({ ...creatingDefaultTenant(binding), labels });
  const network = readNetwork(state.pid);
  const endpoint = endpointOf(device, state);
  let attachment: AttachmentView;
  if (device.startsWith(ENDPOINT_PREFIX)) {
    attachment = await attach({ endpointId: device.slice(ENDPOINT_PREFIX.length) });
  } else if (network.addresses.length > 0) {
    attachment = await bindToNetwork(client, network, endpoint, attach);
  } else {
    // Only now does an error reach the user.
    if (device !== DEFAULT_TENANT) await client.getTenant(device);
    attachment = await attach({});
    const runtimeCommand = commandOf(state.pid);
    bindOnceStarted(runDir, state.bundle, {
      attachmentId: attachment.id,
      endpoint,
      pid: state.pid,
      identity,
      runtimeCommand,
    });
  }

  try {
    const config = JSON.parse(readFileSync(join(state.bundle, 'config.json'), 'utf8')) as { root: { path: string } };
    const root = resolve(state.bundle, config.root.path);
    runHelper('inject', [String(state.pid), root, attachment.directory, installedLibraries(runDir)]);
    watchAttachment(runDir, attachment, { pid: state.pid, network });
  } catch (error) {
    await client.deleteAttachment(attachment.id);
    throw error;
  }
}

async function bindLate(runDir: string, late: LateBinding): Promise<void> {
  const client = hookClient(runDir);
  for (let pauseMs = 5; identityOf(late.pid) === late.identity; pauseMs = Math.min(pauseMs * 1.2, 500)) {
    try {
      if (commandOf(late.pid) !== late.runtimeCommand) {
        const network = readNetwork(late.pid);
        const attachment = await bindToNetwork(client, network, late.endpoint, (binding) =>
          client.bindAttachment(late.attachmentId, creatingDefaultTenant(binding)),
        );
        watchAttachment(runDir, attachment, { pid: late.pid, network });
        return;
      }
    } catch (error) {
      // A container that is over before it is bound is no fault.
      if (!(error instanceof RouterUnreachableError) && readProcessFile(late.pid, 'cmdline')) throw error;
    }
    await sleep(pauseMs);
  }
}

/** Stopping a container must not fail for want of a router: one that comes back cleans up. */
async function onStop(runDir: string, state: ContainerState): Promise<void> {
  const label = bundleLabelOf(state);
  await removeAttachments(hookClient(runDir), (labels) => labels[BUNDLE_LABEL] === label).catch(unlessRouterDown);
}

/** If the router is down, the attachment stays until the bundle is wired again. */
async function onBundleStop(runDir: string, attachmentId: string): Promise<void> {
  await closeGate(runDir, attachmentId);
  await hookClient(runDir).deleteAttachment(attachmentId).catch(unlessRouterDown);
}

function unlessRouterDown(error: unknown): void {
  if (!(error instanceof RouterUnreachableError)) throw error;
}

/** Running containers call those of a later release, so they change only by addition. */
export const HOOK_STEPS = {
  create: (runDir: string, device: string) => onCreate(runDir, device, parseState(readFileSync(0, 'utf8'))),
  bind: (runDir: string, late: string) => bindLate(runDir, JSON.parse(late)),
  stop: (runDir: string) => onStop(runDir, parseState(readFileSync(0, 'utf8'))),
  'stop-bundle': onBundleStop,
};
