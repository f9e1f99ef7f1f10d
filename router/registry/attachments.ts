import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { chmod, mkdir, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { type Static, Type } from 'typebox';
import { messageOf, quote, VerbwayError } from '../../src/common/errors.js';
import { Groups } from '../../src/common/groups.js';
import { LIMITS } from '../../src/common/limits.js';
import { MAX_SOCKET_PATH_BYTES } from '../../src/common/paths.js';
import { type AttachmentRequest, AttachmentView, type HostUser, Strict } from '../../src/common/schemas.js';
import { labelForContainers } from '../../src/common/selinux.js';
import { userDirectory, usersDirectory } from '../../src/common/user-paths.js';
import { validate } from '../../src/common/validate.js';
import { RecordFolder } from '../store/record-folder.js';
import type { Attachment, AttachmentServer, Endpoint, RegistryContext } from './model.js';

const PRIVATE_MODE = 0o700;
const ID_BYTES = 10;
const ID_PATTERN = new RegExp(`^[0-9a-f]{${ID_BYTES * 2}}$`);

const { id, held, labels, createdAt, user } = AttachmentView.properties;
const AttachmentRecord = Strict({ id, held, labels, createdAt, user, endpointId: Type.Optional(Type.String()) });
type AttachmentRecord = Static<typeof AttachmentRecord>;

function recordOf({ id, held, labels, createdAt, user }: Attachment, endpoint: Endpoint | undefined): AttachmentRecord {
  return { id, held, labels, createdAt, user, endpointId: endpoint?.id };
}

/** This router's attachments and their directories. The registry runs one change at a time. */
export class AttachmentTable {
  readonly #context: RegistryContext;
  readonly #root: string;
  readonly #records: RecordFolder<AttachmentRecord>;
  readonly #attachments = new Map<string, AttachmentView>();
  readonly #byEndpoint = new Groups<Endpoint | undefined, Attachment>();
  #server: AttachmentServer | undefined;

  constructor(context: RegistryContext) {
    this.#context = context;
    this.#root = join(context.config.runDir, 'attachments');
    this.#records = new RecordFolder(join(context.config.runDir, 'records/attachments'), {
      parse: (record) => validate(AttachmentRecord, record, 'record'),
      onVolatileDamage: (error) => context.log.warn(error.message),
    });
  }

  get size(): number {
    return this.#attachments.size;
  }

  get(id: string): Attachment | undefined {
    return this.#attachments.get(id);
  }

  require(id: string): Attachment {
    const attachment = this.get(id);
    if (!attachment) throw new VerbwayError('not-found', `this router has no attachment ${quote(id)}`);
    return attachment;
  }

  list(): Attachment[] {
    return [...this.#attachments.values()];
  }

  of(endpoint: Endpoint): Attachment[] {
    return this.#byEndpoint.of(endpoint);
  }

  /** Serves the previous run's directories again, in place, because running containers have them mounted. */
  async restore(server: AttachmentServer, endpointOf: (id: string) => Endpoint | undefined): Promise<void> {
    this.#server = server;
    const excess = Buffer.byteLength(join(this.#root, 'x'.repeat(ID_BYTES * 2), 'socket')) - MAX_SOCKET_PATH_BYTES;
    if (excess > 0) {
      throw new VerbwayError(
        'invalid',
        `the run directory's path is ${excess} bytes too long for a socket: shorten it`,
      );
    }
    // This is what keeps the host's other users out: /proc/net/unix shows the names below, and those must be open to
    // any user of their container. A bind mount starts beneath it. Version 0.1 left it open to search.
    await mkdir(this.#root, { recursive: true, mode: PRIVATE_MODE });
    await chmod(this.#root, PRIVATE_MODE);
    labelForContainers(this.#root);
    const directories = new Set(await this.#directoriesOnDisk());
    for (const { endpointId, ...record } of (await this.#records.load()).values()) {
      // One whose endpoint's record is absent is pending for this run. Its own record still names that endpoint.
      const endpoint = endpointId === undefined ? undefined : endpointOf(endpointId);
      const attachment = this.#describe(record, endpoint);
      if (!directories.delete(attachment.directory)) {
        await this.#records.delete(record.id);
        continue;
      }
      await this.#serve(attachment);
    }
    for (const orphan of directories) await rm(orphan, { recursive: true, force: true });
  }

  async create(
    { held = false, labels = {} }: AttachmentRequest,
    endpoint: Endpoint | undefined,
    user?: HostUser,
  ): Promise<Attachment> {
    if (this.size >= LIMITS.attachments) {
      throw new VerbwayError('limit-reached', `this router already has ${LIMITS.attachments} attachments`);
    }
    const id = randomBytes(ID_BYTES).toString('hex');
    const attachment = this.#describe(
      { id, held, labels, createdAt: new Date().toISOString(), ...(user && { user }) },
      endpoint,
    );
    try {
      await this.#records.write(id, recordOf(attachment, endpoint));
      await mkdir(attachment.directory);
      await chmod(attachment.directory, 0o755);
      await this.#serve(attachment);
      return attachment;
    } catch (cause) {
      this.retire(attachment);
      await this.release(attachment);
      if (cause instanceof VerbwayError) throw cause;
      throw new VerbwayError('unavailable', `cannot make an attachment: ${messageOf(cause)}`, { cause });
    }
  }

  async bind(attachment: Attachment, endpoint: Endpoint): Promise<void> {
    await this.#records.write(attachment.id, recordOf(attachment, endpoint));
    Object.assign(this.require(attachment.id), { endpoint });
    this.#byEndpoint.delete(undefined, attachment);
    this.#byEndpoint.add(endpoint, attachment);
    this.#context.events.emit('attachment-bound', attachment);
  }

  /** Takes the attachment out of service at once. `release` must follow. */
  retire(attachment: Attachment): void {
    if (!this.#attachments.delete(attachment.id)) return;
    this.#byEndpoint.delete(attachment.endpoint, attachment);
    this.#server?.close(attachment);
    this.#context.events.emit('attachment-removed', attachment);
  }

  async release(attachment: Attachment): Promise<void> {
    try {
      await this.#records.delete(attachment.id);
      await rm(attachment.directory, { recursive: true, force: true });
    } catch (error) {
      this.#context.log.warn({ attachment: attachment.id, reason: messageOf(error) }, 'clean-up is incomplete');
    }
  }

  async #directoriesOnDisk(): Promise<string[]> {
    const list = async (parent: string, pattern: RegExp): Promise<string[]> =>
      (existsSync(parent) ? await readdir(parent) : [])
        .filter((name) => pattern.test(name))
        .map((name) => join(parent, name));
    const roots = [this.#root, ...(await list(usersDirectory(this.#context.config.runDir), /^\d+$/))];
    return (await Promise.all(roots.map((root) => list(root, ID_PATTERN)))).flat();
  }

  #describe(record: Omit<AttachmentRecord, 'endpointId'>, endpoint: Endpoint | undefined): AttachmentView {
    const root = record.user ? userDirectory(this.#context.config.runDir, record.user.uid) : this.#root;
    const directory = join(root, record.id);
    return { ...record, directory, socket: join(directory, 'socket'), endpoint };
  }

  async #serve(attachment: AttachmentView): Promise<void> {
    await this.#server?.open(attachment);
    this.#attachments.set(attachment.id, attachment);
    this.#byEndpoint.add(attachment.endpoint, attachment);
    this.#context.events.emit('attachment-added', attachment);
    if (attachment.endpoint) this.#context.events.emit('attachment-bound', attachment);
  }
}
