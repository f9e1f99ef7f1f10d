/** REST on a TCP port, with tokens and TLS. */
import { readFile } from 'node:fs/promises';
import type { Server as HttpsServer } from 'node:https';
import { join } from 'node:path';
import { createSecureContext } from 'node:tls';
import { isDeepStrictEqual } from 'node:util';
import type { FastifyServerOptions } from 'fastify';
import type { ListenAddress } from '../../src/common/config-values.js';
import { invalidField, messageOf } from '../../src/common/errors.js';
import { type Authenticator, anyLoopbackCaller, bearerOf, isLoopbackHost } from './access.js';
import { type App, createApp, type RestParts } from './app.js';
import { addRoutes } from './routes/index.js';
import { TokenFile } from './tokens.js';

const MAX_CONNECTIONS = 256;
const IDLE_TIMEOUT_MS = 60_000;
const CERTIFICATE_POLL_MS = 2000;

interface KeyPair {
  cert: Buffer;
  key: Buffer;
}

async function readKeyPair(directory: string): Promise<KeyPair> {
  try {
    const pair = { cert: await readFile(join(directory, 'tls.crt')), key: await readFile(join(directory, 'tls.key')) };
    createSecureContext(pair);
    return pair;
  } catch (error) {
    throw invalidField('--api-tls-dir', `${directory} has no usable tls.crt and tls.key: ${messageOf(error)}`);
  }
}

/** While the two files do not match, as in the middle of a renewal, the last good pair stays in use. */
function followRenewals(app: App, directory: string, first: KeyPair, { log }: RestParts): void {
  let current = first;
  const renew = async (): Promise<void> => {
    const latest = await readKeyPair(directory).catch(() => current);
    if (isDeepStrictEqual(latest, current)) return;
    current = latest;
    (app.server as HttpsServer).setSecureContext(latest);
    log.info({ directory }, 'REST certificate renewed');
  };
  const timer = setInterval(() => void renew(), CERTIFICATE_POLL_MS).unref();
  app.addHook('onClose', async () => clearInterval(timer));
}

async function chooseAuthenticator({ config, log }: RestParts, host: string): Promise<Authenticator> {
  if (config.apiTokenFile) {
    if (!config.apiTlsDir && !isLoopbackHost(host)) log.warn('REST tokens travel in the clear: set --api-tls-dir');
    return bearerOf(await TokenFile.open(config.apiTokenFile, log));
  }
  if (!isLoopbackHost(host)) throw invalidField('--api', `${host} is not loopback, so it needs --api-token-file`);
  log.warn('every user of this host is an admin on the REST port: set --api-token-file');
  return anyLoopbackCaller;
}

export async function serveOnTcp(parts: RestParts, { host, port }: ListenAddress): Promise<App> {
  const { apiTlsDir } = parts.config;
  const authenticate = await chooseAuthenticator(parts, host);
  const https = apiTlsDir === undefined ? undefined : await readKeyPair(apiTlsDir);
  const app = createApp(parts, authenticate, { https, connectionTimeout: IDLE_TIMEOUT_MS } as FastifyServerOptions);
  if (apiTlsDir && https) followRenewals(app, apiTlsDir, https, parts);
  app.server.maxConnections = MAX_CONNECTIONS;
  try {
    parts.log.info({ url: await addRoutes(app, parts).listen({ host, port }) }, 'REST is listening');
  } catch (error) {
    await app.close();
    throw invalidField('--api', messageOf(error));
  }
  return app;
}
