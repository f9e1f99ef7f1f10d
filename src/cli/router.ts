import { type Command, Option } from 'commander';
import { flagOf, loadConfig, SETTING_NAMES, SETTINGS, type SettingName } from '../common/config.js';
import { append } from './flag-values.js';

/** Giving one of these again adds to it. */
const LISTS: ReadonlySet<SettingName> = new Set(['etcd', 'device', 'busyPoll']);

export function define(command: Command): void {
  command.option('--config <FILE>', 'YAML file with any of these settings');
  command.addOption(new Option('--successor').hideHelp());
  for (const name of SETTING_NAMES) {
    const { placeholder, help, fallback } = SETTINGS[name];
    const flag = placeholder === '' ? flagOf(name) : `${flagOf(name)} <${placeholder}>`;
    const option = new Option(flag, fallback ? `${help} (default: ${fallback})` : help);
    if (LISTS.has(name)) option.argParser(append);
    command.addOption(option);
  }
  command.action(async (flags) => {
    const config = await loadConfig(flags);
    const { runRouter } = await import('../../router/main.js');
    const { followDevices } = await import('../../agent/cdi/follow.js');
    await runRouter(config, () => loadConfig(flags), {
      isSuccessor: flags.successor === true,
      onReady(registry, log) {
        const changed = followDevices(config.runDir, (message) => log.warn(message));
        registry.on('tenant-changed', changed).on('tenant-removed', changed);
        for (const event of ['endpoint-added', 'endpoint-removed'] as const) {
          registry.on(event, ({ name }) => name !== undefined && changed());
        }
      },
    });
    // A store's client may still hold a connection open.
    process.exit(0);
  });
}
