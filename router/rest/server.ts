import { chmod, mkdir, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { apiSocketPath } from '../../src/common/paths.js';
import type { Failures } from '../monitoring/failures.js';
import type { ObservedParts } from '../monitoring/parts.js';
import { answerStatusRequests } from '../monitoring/status.js';
import { answerHoldingsRequests } from '../monitoring/tenant-hosts.js';
import { serveViews } from '../monitoring/views.js';
import { socketOwner } from './http/access.js';
import { type App, createApp, type RestParts } from './http/app.js';
import { addRoutes } from './routes/index.js';
import { UserService } from './users/service.js';

export interface RestServer {
  /** Do this last: a caller that reaches the socket takes the router to be ready. */
  listen(latecomers: Pick<ObservedParts, 'cluster' | 'nicDoctor'>): Promise<void>;
  close(): Promise<void>;
}

/** The socket is made in a private directory and then moved, so that it is never open to others, whatever the umask. */
async function serveOnSocket(app: App, runDir: string): Promise<void> {
  const nursery = join(runDir, '.api');
  await rm(nursery, { recursive: true, force: true });
  await mkdir(nursery, { mode: 0o700 });
  const path = join(nursery, 'sock');
  await app.listen({ path, backlog: 4096 });
  await chmod(path, 0o600);
  await rename(path, apiSocketPath(runDir));
  await rm(nursery, { recursive: true });
}

/** Does the slow part, which touches no file or port. */
export async function prepareRest(
  observed: Omit<RestParts, 'grants' | 'views'>,
  failures: Failures,
): Promise<RestServer> {
  const { config, registry } = observed;
  const viewed = { ...observed, views: serveViews(observed, observed.meter, failures) };
  const users = new UserService(viewed);
  const parts = { ...viewed, grants: users.grants };
  const onSocket = addRoutes(createApp(parts, socketOwner), parts);
  const apps = [onSocket];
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
  await onSocket.ready();
  const listen: RestServer['listen'] = async (latecomers) => {
    Object.assign(parts, latecomers);
    try {
      await users.grants.load();
      if (config.api) apps.push(await (await import('./tcp.js')).serveOnTcp(parts, config.api));
      await serveOnSocket(onSocket, config.runDir);
    } catch (error) {
      await close();
      throw error;
    }
  };
  return { listen, close };
}
