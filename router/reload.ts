import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { type RouterConfig, SETTING_NAMES } from '../src/common/config.js';
import { messageOf } from '../src/common/errors.js';
import { checkSettings, checkStoreAccess, logFindings } from './monitoring/set-up.js';

/** Answers SIGHUP. Tokens and certificates need no part in it, since the router follows their files. */
export async function reload(running: RouterConfig, read: () => Promise<RouterConfig>, log: Logger): Promise<void> {
  try {
    const latest = await read();
    log.level = latest.logLevel;
    log.info({ signal: 'SIGHUP', logLevel: latest.logLevel }, 'read the settings again');
    const settings = SETTING_NAMES.filter(
      (name) => name !== 'logLevel' && !isDeepStrictEqual(latest[name], running[name]),
    );
    if (settings.length > 0) log.warn({ settings }, 'these changes take effect at the next start');
  } catch (error) {
    log.error({ signal: 'SIGHUP' }, `keeping the settings in use: ${messageOf(error)}`);
  }
  logFindings(log, [...checkSettings(running), ...(await checkStoreAccess(running))]);
}
