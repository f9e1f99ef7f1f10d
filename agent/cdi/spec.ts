/** The Container Device Interface's file format, as far as we use it. */
import { randomBytes } from 'node:crypto';
import { mkdir, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { bindOptions, type Mount } from '../wiring/edits.js';

export const SPEC_DIRECTORY = '/var/run/cdi';

export interface CdiMount {
  hostPath: string;
  containerPath: string;
  options: string[];
}

export interface Hook {
  hookName: 'createRuntime' | 'poststop';
  path: string;
  args: string[];
  env: string[];
  timeout: number;
}

export interface ContainerEdits {
  env?: string[];
  deviceNodes?: { path: string; permissions: string }[];
  mounts?: CdiMount[];
  hooks?: Hook[];
}

export interface Device {
  name: string;
  containerEdits: ContainerEdits;
}

export interface Spec {
  cdiVersion: string;
  kind: string;
  devices: Device[];
  containerEdits: ContainerEdits;
}

export function cdiMount(mount: Mount): CdiMount {
  return { hostPath: mount.hostPath, containerPath: mount.containerPath, options: bindOptions(mount) };
}

/** Runtimes refuse a version newer than they know. All that we use is in 0.3.0, except names that start with a digit. */
export function specOf(kind: string, devices: Device[], containerEdits: ContainerEdits): Spec {
  const cdiVersion = devices.some(({ name }) => /^\d/.test(name)) ? '0.5.0' : '0.3.0';
  return { cdiVersion, kind, devices, containerEdits };
}

export function jsonText(value: unknown): string {
  return `${JSON.stringify(value, null, 2)}\n`;
}

/** A runtime that watches the directory never sees half a file, and ignores the temporary name. */
export async function writeAtomically(path: string, text: string, mode = 0o644): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  const temporary = join(dirname(path), `.verbway-${randomBytes(6).toString('hex')}.tmp`);
  try {
    await writeFile(temporary, text, { flag: 'wx', flush: true, mode });
    await rename(temporary, path);
  } finally {
    await rm(temporary, { force: true });
  }
}
