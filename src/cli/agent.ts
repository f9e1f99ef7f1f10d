import type { Command } from 'commander';
import * as read from '../common/config-values.js';
import { invalidField, quote } from '../common/errors.js';
import { DEFAULT_DEVICE_NAME, DEVICE_NAME_PATTERN } from '../common/limits.js';
import { resolveRunDir } from '../common/paths.js';

const MAX_DEVICES = 10_000;
const RESOURCE_NAME_PATTERN = '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?/[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$';

function matching(pattern: string, example: string): read.ValueReader<string> {
  return (value, flag) => {
    if (new RegExp(pattern).test(String(value))) return String(value);
    throw invalidField(flag, `${quote(value)} is not a name such as ${example}`);
  };
}

export function define(command: Command): void {
  const option = <Value>(flags: string, help: string, reader: read.ValueReader<Value>, fallback?: Value): void => {
    command.option(flags, help, (text) => reader(text, flags.split(' ')[0] as string), fallback);
  };
  command.requiredOption('--node-name <NAME>', "this node's name in the cluster");
  command.option('--run-dir <DIR>', "the router's run directory, at the same path as on the node");
  option('--files-dir <DIR>', 'for the libraries that pods mount, at the same path as on the node', read.path);
  option('--plugin-directory <DIR>', "kubelet's directory for plugins", read.path, '/var/lib/kubelet/device-plugins');
  option(
    '--resource-name <NAME>',
    'what pods ask for',
    matching(RESOURCE_NAME_PATTERN, 'rdma/hca'),
    'verbway.dev/rdma',
  );
  option('--count <N>', 'how many of it the node has', read.integer(1, MAX_DEVICES), 1000);
  option(
    '--device-name <NAME>',
    "the device's name in pods",
    matching(DEVICE_NAME_PATTERN, 'mlx5_0'),
    DEFAULT_DEVICE_NAME,
  );
  option('--tenant-map-dir <DIR>', "files named after namespaces, each holding that namespace's tenant", read.path);
  option('--probes <HOST:PORT>', 'serve /healthz and /readyz', read.listenAddress);
  command.option('--serve-metrics', "also serve the router's /metrics there, without authentication");
  option('--log-level <LEVEL>', 'least level to log', read.oneOf('debug', 'info', 'warn', 'error', 'silent'), 'info');
  command.action(async (options) => {
    // With no listener, Node would open its debugger to every local user.
    process.on('SIGUSR1', () => {});
    const { runAgent } = await import('../../agent/kubelet/agent.js');
    await runAgent({ ...options, runDir: resolveRunDir(options.runDir) });
  });
}
