/** The flags that describe the endpoint of a command or container. */
import { type Command, Option } from 'commander';
import { DEFAULT_TENANT } from '../common/limits.js';
import type { EndpointSpec, MemoryMode } from '../common/schemas.js';
import { append } from './flag-values.js';

export interface EndpointFlags {
  tenant: string;
  ip?: string[];
  deviceName?: string;
  memory?: MemoryMode;
}

export function memoryOption(): Option {
  return new Option('--memory <mode>', 'how registered memory is served').choices(['staged', 'mapped']);
}

export function addEndpointOptions(command: Command): Command {
  return command
    .addOption(new Option('--tenant <name>', "the endpoint's tenant").env('VERBWAY_TENANT').default(DEFAULT_TENANT))
    .option('--ip <addr>', "an overlay address, repeatable (default: the network namespace's own)", append)
    .addOption(new Option('--device-name <name>', "the device's name (default: vway0)").env('VERBWAY_DEVICE_NAME'))
    .addOption(memoryOption().env('VERBWAY_MEMORY'));
}

export function endpointOf({ tenant, ip, deviceName, memory }: EndpointFlags): EndpointSpec {
  return { tenant, addresses: ip, deviceName, memory };
}
