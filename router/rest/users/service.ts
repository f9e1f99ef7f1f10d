import { chmod, mkdir } from 'node:fs/promises';
import { messageOf, VerbwayError } from '../../../src/common/errors.js';
import { apiSocketPath } from '../../../src/common/paths.js';
import type { HostUser } from '../../../src/common/schemas.js';
import { userDirectory, usersDirectory } from '../../../src/common/user-paths.js';
import { loadAddon } from '../../engine/addon.js';
import type { Authenticator } from '../http/access.js';
import { createApp, type RestParts } from '../http/app.js';
import { GrantTable } from '../http/grant-table.js';
import { addUserRoutes, notGranted, userOf } from './routes.js';
import { listenForUsers } from './socket.js';

/** Serves the host's ordinary users, for rootless containers. Their socket exists only while there is a grant. */
export class UserService {
  readonly grants: GrantTable;
  readonly #parts: RestParts;
  #stopListening: (() => void) | undefined;

  constructor(parts: Omit<RestParts, 'grants'>) {
    this.grants = new GrantTable(parts.config.stateDir, () => this.#followGrants());
    this.#parts = { ...parts, grants: this.grants };
    parts.registry.on('tenant-erased', (tenant) => {
      this.grants.removeTenant(tenant).catch((err) => parts.log.error({ err, tenant }, 'cannot remove its grants'));
    });
  }

  async close(): Promise<void> {
    await this.grants.settled();
    this.#stopListening?.();
    this.#stopListening = undefined;
  }

  async #followGrants(): Promise<void> {
    const { registry } = this.#parts;
    const forbidden = registry.attachments().filter(({ user, endpoint }) => {
      const tenants = user && this.grants.tenantsOf(user);
      return tenants && !tenants.some((tenant) => tenant === (endpoint?.tenant ?? tenant));
    });
    await Promise.all(forbidden.map(({ id }) => registry.deleteAttachment(id)));
    if (this.grants.list().length > 0) {
      this.#stopListening ??= await this.#listen();
    } else {
      this.#stopListening?.();
      this.#stopListening = undefined;
    }
  }

  async #listen(): Promise<() => void> {
    const { grants } = this;
    const hasGrant = (user: HostUser): boolean => grants.tenantsOf(user).length > 0;
    // Every route here acts for the caller alone, who is the owner of all that it shows.
    const authenticate: Authenticator = async (request) => {
      const user = userOf(request);
      if (!hasGrant(user)) throw notGranted(user);
      return { name: `uid ${user.uid}`, role: 'owner' };
    };
    const makeRoomFor = (uid: number): Promise<void> => this.#makeRoomFor(uid);
    const app = addUserRoutes(createApp(this.#parts, authenticate), { ...this.#parts, makeRoomFor });
    await app.ready();
    const directory = usersDirectory(this.#parts.config.runDir);
    await mkdir(directory, { recursive: true });
    await chmod(directory, 0o711);
    return listenForUsers(loadAddon(), apiSocketPath(directory), {
      hasGrant,
      serve: (connection) => app.server.emit('connection', connection),
    });
  }

  /** By an access list, since the router may not change a file's owner, and an owner could swap what lies below. */
  async #makeRoomFor(uid: number): Promise<void> {
    const directory = userDirectory(this.#parts.config.runDir, uid);
    try {
      await mkdir(directory, { recursive: true, mode: 0o700 });
      loadAddon().allowSearch(directory, uid);
    } catch (cause) {
      const cure = "the router's run directory must be on a file system with POSIX access lists";
      throw new VerbwayError('unavailable', `${messageOf(cause)}; ${cure}`, { cause });
    }
  }
}
