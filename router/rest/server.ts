import { chmod, mkdir, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { apiSocketPath } from '../../src/common/paths.js';
import type { ObservedParts } from '../monitoring/parts.js';
import { answerStatusRequests } from '../monitoring/status.js';
import { answerHoldingsRequests } from '../monitoring/tenant-hosts.js';
import { TrafficMeter } from '../monitoring/traffic.js';
import { socketOwner } from './http/access.js';
import { type App, createApp, type RestParts } from './http/app.js';
import { addRoutes } from './routes/index.js';
import { UserService } from './users/service.js';

export interface RestServer {
  readonly meter: TrafficMeter;
  close(): Promise<void>;
}

/** The socket is made in a private directory and then moved, so that it is never open to others, whatever the umask. */
async function serveOnSocket(parts: RestParts): Promise<App> {
  const { runDir } = parts.config;
  const nursery = join(runDir, '.api');
  await rm(nursery, { recursive: true, force: true });
  await mkdir(nursery, { mode: 0o700 });
  const path = join(nursery, 'sock');
  const app = addRoutes(createApp(parts, socketOwner), parts);
  await app.listen({ path, backlog: 4096 });
  await chmod(path, 0o600);
  await rename(path, apiSocketPath(runDir));
  await rm(nursery, { recursive: true });
  return app;
}

/** Start this last: a caller that reaches the socket takes the router to be ready. */
export async function startRest(observed: ObservedParts): Promise<RestServer> {
  const { config, registry } = observed;
  const metered = { ...observed, meter: new TrafficMeter(observed) };
  const users = new UserService(metered);
  const parts = { ...metered, grants: users.grants };
  const apps: App[] = [];
  const close = async (): Promise<void> => {
    registry.keepAttachments();
    await Promise.all([
      rm(apiSocketPath(config.runDir), { force: true }),
      users.close(),
      ...apps.map((app) => app.close()),
    ]);
  };
  answerStatusRequests(parts);
  answerHoldingsRequests(parts);
  try {
    await users.grants.load();
    if (config.api) apps.push(await (await import('./tcp.js')).serveOnTcp(parts, config.api));
    apps.push(await serveOnSocket(parts));
  } catch (error) {
    await close();
    throw error;
  }
  return { meter: parts.meter, close };
}
