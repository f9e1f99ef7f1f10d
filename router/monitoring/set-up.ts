/** Slips in how a router was set up. It logs them when it starts and on SIGHUP, and `verbway doctor` shows them. */
import { isIP } from 'node:net';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { canonicalIp, isLoopback } from '../../src/common/addresses.js';
import { flagOf, type RouterConfig, type SettingName } from '../../src/common/config.js';
import { fault, warning } from '../../src/common/findings.js';
import type { Finding } from '../../src/common/report-schemas.js';
import { checkSecretFile, permissionsOf } from '../../src/common/secret-files.js';
import { checkVariables } from '../../src/common/variables.js';

function checkSecrets({ apiTokenFile, apiTlsDir, tlsDir, etcdTlsDir }: RouterConfig): Finding[] {
  const keys = [apiTlsDir, tlsDir, etcdTlsDir].flatMap((directory) =>
    directory ? [join(directory, 'tls.key'), join(directory, 'ca.key')] : [],
  );
  return [...new Set(apiTokenFile ? [apiTokenFile, ...keys] : keys)].flatMap(checkSecretFile);
}

function isLoopbackHost(host: string): boolean {
  return host === 'localhost' || (isIP(host) !== 0 && isLoopback(canonicalIp(host)));
}

function checkRestPrivacy({ api, apiTlsDir }: RouterConfig): Finding[] {
  if (!api || apiTlsDir || isLoopbackHost(api.host)) return [];
  return [warning('REST', 'tokens travel in the clear', 'set --api-tls-dir')];
}

function checkIdleSettings(config: RouterConfig): Finding[] {
  const needs = (what: string, isMet: boolean, names: SettingName[]): Finding[] =>
    names
      .filter((name) => !isMet && config[name] !== undefined)
      .map((name) => warning('settings', `${flagOf(name)} has no effect without ${what}`, 'add that, or remove it'));
  return [
    ...needs('--api', config.api !== undefined, ['apiTokenFile', 'apiTlsDir']),
    ...needs('--backend verbs', config.backend === 'verbs', [
      'device',
      'gidIndex',
      'rdmaDscp',
      'serviceLevel',
      'partition',
    ]),
    ...needs('--store etcd', config.store === 'etcd', ['etcd', 'etcdTlsDir']),
    ...needs('--store etcd or kubernetes', config.store !== 'file', ['tlsDir', 'refusedHosts']),
  ];
}

export function checkSettings(config: RouterConfig): Finding[] {
  return [
    ...checkVariables(process.env, "router's environment"),
    ...checkIdleSettings(config),
    ...checkSecrets(config),
    ...checkRestPrivacy(config),
  ];
}

/** Whoever can write to the store controls every tenant. */
export async function checkStoreAccess({ store, stateDir, etcd = [], etcdTlsDir }: RouterConfig): Promise<Finding[]> {
  const isShared = (permissionsOf(stateDir) & 0o022) !== 0;
  return [
    ...(isShared ? [fault('store access', `open: other users can write to ${stateDir}`, 'give it mode 700')] : []),
    ...(store === 'etcd' ? await (await import('../store/etcd/access.js')).checkEtcdAccess(etcd, etcdTlsDir) : []),
  ];
}

export function logFindings(log: Logger, findings: Finding[]): void {
  for (const { subject, outcome, detail, fix } of findings) {
    if (outcome !== 'ok') log.warn({ fix }, `${subject}: ${detail}`);
  }
}
