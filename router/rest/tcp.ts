/** REST on a TCP port, with tokens and TLS. */
import { readFile } from 'node:fs/promises';
import type { Server as HttpsServer } from 'node:https';
import { join } from 'node:path';
import { createSecureContext } from 'node:tls';
import { isDeepStrictEqual } from 'node:util';
import type { FastifyServerOptions } from 'fastify';
import type { ListenAddress } from '../../src/common/config-values.js';
import { invalidField, messageOf } from '../../src/common/errors.js';
import { bearerOf } from './http/access.js';
import { type App, createApp, type RestParts } from './http/app.js';
import { TokenFile } from './http/tokens.js';
import { addRoutes } from './routes/index.js';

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

export async function serveOnTcp(parts: RestParts, { host, port }: ListenAddress): Promise<App> {
  const { apiTlsDir, apiTokenFile } = parts.config;
  // Loopback is no exception: every user of the host can reach it.
  if (!apiTokenFile) throw invalidField('--api', 'needs --api-token-file, on a loopback address too');
  const authenticate = bearerOf(await TokenFile.open(apiTokenFile, parts.log));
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
