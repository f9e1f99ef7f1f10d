/** Finds what would keep a pod from using the device. */
import { execFile } from 'node:child_process';
import { readFile, realpath, writeFile } from 'node:fs/promises';
import { release } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { messageOf } from '../../src/common/errors.js';
import { fault, warning } from '../../src/common/findings.js';
import type { Finding } from '../../src/common/report-schemas.js';
import type { Pod } from './pods.js';

const USER_NAMESPACES = 'pods with hostUsers: false';
/** The kernel from which each can have its ids mapped. Others may, but are not known to. */
const ID_MAPPING_SINCE: Record<string, string> = {
  ext4: '5.12',
  xfs: '5.12',
  btrfs: '5.15',
  f2fs: '5.18',
  tmpfs: '6.3',
};

export interface Directories {
  runDir: string;
  filesDir: string;
}

/** What the checks go by. */
export interface Platform {
  mountinfo: string;
  kernel: string;
  /** This process's, in whichever security module is active. */
  securityLabel: string;
  /** Gives a file a type that only our policy module has. */
  relabel(file: string): Promise<unknown>;
}

async function readPlatform(): Promise<Platform> {
  return {
    mountinfo: await readFile('/proc/self/mountinfo', 'utf8'),
    kernel: release(),
    securityLabel: await readFile('/proc/self/attr/current', 'utf8').catch(() => ''),
    relabel: (file) => promisify(execFile)('chcon', ['-t', 'verbway_module_t', file]),
  };
}

function mountOf(path: string, { mountinfo }: Platform): { type: string; options: string[] } {
  const mounts = [...mountinfo.matchAll(/^(?:\S+ ){4}(\S+) (\S+) .*?- (\S+)/gm)].map(
    ([, point = '', options = '', type = '']) => ({
      point: point.replace(/\\(\d{3})/g, (_, octal) => String.fromCharCode(Number.parseInt(octal, 8))),
      options: options.split(','),
      type,
    }),
  );
  const above = mounts.filter(({ point }) => point === '/' || `${path}/`.startsWith(`${point}/`));
  return above.sort((a, b) => a.point.length - b.point.length).at(-1) ?? { type: 'unknown', options: [] };
}

function checkExecution(filesDir: string, platform: Platform): Finding[] {
  if (!mountOf(filesDir, platform).options.includes('noexec')) return [];
  const detail = `${filesDir} is mounted noexec on the node, so pods cannot load the libraries in it`;
  return [fault('libraries', detail, "set the chart's filesDir to a directory from which programs may run")];
}

function checkIdMapping(name: string, path: string, platform: Platform): Finding[] {
  const { type } = mountOf(path, platform);
  const since = ID_MAPPING_SINCE[type];
  if (since && platform.kernel.localeCompare(since, 'en', { numeric: true }) >= 0) return [];
  const cause = since ? `cannot have its ids mapped before Linux ${since}` : 'may not support id-mapped mounts';
  return [warning(USER_NAMESPACES, `${path} is on ${type}, which ${cause}`, `set the chart's ${name} to ext4 or xfs`)];
}

async function checkSelinux(file: string, platform: Platform): Promise<Finding[]> {
  if (!/^\w+:\w+:\w+_t\b/.test(platform.securityLabel)) return [];
  try {
    await writeFile(file, '');
    await platform.relabel(file);
    return [];
  } catch (error) {
    const cause = messageOf(error).trim().split('\n').at(-1);
    const detail = `SELinux keeps confined pods from the router's socket, as Verbway's policy module is not loaded (${cause})`;
    return [
      fault('SELinux', detail, 'run "semodule -i deploy/selinux/verbway.cil" on the node, and restart the agent'),
    ];
  }
}

export async function checkPlatform(directories: Directories, given?: Platform): Promise<Finding[]> {
  const platform = given ?? (await readPlatform());
  const [runDir, filesDir] = await Promise.all([realpath(directories.runDir), realpath(directories.filesDir)]);
  return [
    ...checkExecution(filesDir, platform),
    ...(await checkSelinux(join(runDir, 'selinux-check'), platform)),
    ...checkIdMapping('runDir', runDir, platform),
    ...checkIdMapping('filesDir', filesDir, platform),
  ];
}

export function obstaclesOf(pod: Pod, findings: readonly Finding[]): Finding[] {
  return findings.filter(({ subject }) => subject !== USER_NAMESPACES || pod.spec?.hostUsers === false);
}
