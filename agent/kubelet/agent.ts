import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { FastifyInstance } from 'fastify';
import { pino } from 'pino';
import { agentFindingsPath } from '../../src/common/paths.js';
import { replaceFile } from '../../src/common/replace-file.js';
import { RestClient } from '../../src/common/rest-client.js';
import { CONTAINER_ENVIRONMENT } from '../wiring/edits.js';
import { writeStaticFiles } from '../wiring/static-files.js';
import type { IdentityOptions } from './identity.js';
import { Loop } from './loop.js';
import { checkPlatform } from './platform.js';
import { Plugin } from './plugin.js';
import { Pods } from './pods.js';
import { Reconciler } from './reconciler.js';
import { Slots } from './slots.js';

const HEALTH_CHECK_MS = 500;
const HEALTH_TIMEOUT_MS = 5000;

export interface AgentOptions extends IdentityOptions {
  /** The router's. It must have the same path on the node, because the runtime mounts from it. */
  runDir: string;
  /** For what pods mount besides, at the same path on the node. */
  filesDir?: string | undefined;
  nodeName: string;
  pluginDirectory: string;
  resourceName: string;
  count: number;
  probes?: { host: string; port: number } | undefined;
  serveMetrics?: boolean | undefined;
  logLevel: string;
}

async function serveProbes(
  address: { host: string; port: number },
  isReady: () => boolean,
  metrics: (() => Promise<string>) | undefined,
): Promise<FastifyInstance> {
  const app = (await import('fastify')).default({ forceCloseConnections: true });
  app.get('/healthz', () => 'ok');
  app.get('/readyz', (_, reply) => (isReady() ? 'ok' : reply.code(503).send('no pod could use the device now')));
  if (metrics) app.get('/metrics', metrics);
  await app.listen(address);
  return app;
}

/** Serves until SIGTERM or SIGINT. Stopping it leaves the pods' endpoints as they are. */
export async function runAgent(options: AgentOptions): Promise<void> {
  const formatters = { level: (label: string) => ({ level: label }) };
  const log = pino(
    { level: options.logLevel, base: null, timestamp: pino.stdTimeFunctions.isoTime, formatters },
    process.stderr,
  );
  const stopped = Promise.race([once(process, 'SIGTERM'), once(process, 'SIGINT')]);
  const router = new RestClient({ runDir: options.runDir });
  const files = options.filesDir ?? join(options.runDir, 'kubelet');
  await writeStaticFiles(files);
  const obstacles = await checkPlatform({ runDir: options.runDir, filesDir: files });
  for (const { subject, detail, fix } of obstacles) log.warn({ fix }, `${subject}: ${detail}`);
  await replaceFile(agentFindingsPath(options.runDir), JSON.stringify(obstacles), { durable: false });

  const pods = new Pods(options.nodeName, log, () => reconciler.wake());
  const reconciler: Reconciler = new Reconciler({
    ...options,
    router,
    pods,
    obstacles,
    filesDir: files,
    log,
    slots: new Slots(join(files, 'slots')),
  });
  const plugin = new Plugin({
    ...options,
    directory: options.pluginDirectory,
    log,
    prepare: () => reconciler.catchUp(),
    allocate: async () => ({ envs: CONTAINER_ENVIRONMENT, mounts: await reconciler.allocate() }),
  });
  const checkRouter = async (): Promise<number> => {
    plugin.setHealthy(await Promise.race([router.isReady(), sleep(HEALTH_TIMEOUT_MS, false, { ref: false })]));
    return HEALTH_CHECK_MS;
  };
  const health = new Loop('cannot check the router', log, HEALTH_CHECK_MS, checkRouter);

  // Capacity comes first: the rest takes seconds to load.
  await checkRouter();
  await plugin.start();
  health.wake();
  reconciler.wake();
  const metrics = options.serveMetrics ? () => router.get<string>('/metrics') : undefined;
  const isReady = (): boolean => plugin.offering && reconciler.connected;
  const probes = options.probes && (await serveProbes(options.probes, isReady, metrics));

  await stopped;
  await Promise.all([plugin.close(), health.stop(), reconciler.stop(), probes?.close()]);
  pods.close();
}
