import { type ApiObject, hasStatus, type KubernetesApi } from '../../../src/common/kubernetes/api.js';
import { API_VERSION } from '../../../src/common/kubernetes/group.js';
import { Mirror, type MirrorOptions } from '../../../src/common/kubernetes/mirror.js';

/** A mirrored collection of one of our kinds. Each write is conditional, and is in the mirror when it resolves. */
export class Collection extends Mirror<ApiObject> {
  constructor(
    private readonly server: KubernetesApi,
    private readonly kind: string,
    options: MirrorOptions<ApiObject>,
  ) {
    super(server, options);
  }

  /** From the server, not the mirror. */
  read(name: string): Promise<ApiObject | undefined> {
    return this.server.find(`${this.path}/${name}`);
  }

  /** Replaces `present`, keeping its metadata, or creates. Undefined if someone else has written meanwhile. */
  async write(
    name: string,
    present: ApiObject | undefined,
    spec: object,
    metadata: object = {},
  ): Promise<ApiObject | undefined> {
    const body = {
      apiVersion: API_VERSION,
      kind: this.kind,
      metadata: { ...present?.metadata, ...metadata, name },
      spec,
    };
    let written: ApiObject;
    try {
      written = await this.server.send(present ? 'PUT' : 'POST', present ? `${this.path}/${name}` : this.path, body);
    } catch (error) {
      if (hasStatus(error, 409) || (present && hasStatus(error, 404))) return undefined;
      throw error;
    }
    await this.reach(written.metadata.resourceVersion);
    return written;
  }

  /** False if the object has changed or gone meanwhile. */
  async remove({ metadata: { name, uid, resourceVersion } }: ApiObject): Promise<boolean> {
    try {
      await this.server.send('DELETE', `${this.path}/${name}`, { preconditions: { uid, resourceVersion } });
    } catch (error) {
      if (hasStatus(error, 404, 409)) return false;
      throw error;
    }
    await this.reach(resourceVersion);
    await this.until(() => this.items.get(name)?.metadata.resourceVersion !== resourceVersion);
    return true;
  }

  /** Waits for one object, if it exists now. */
  async catchUpWith(name: string): Promise<ApiObject | undefined> {
    const present = await this.read(name);
    if (present) await this.reach(present.metadata.resourceVersion);
    return present;
  }

  /** Waits for every object that exists now. */
  async catchUp(): Promise<void> {
    for (const { resourceVersion } of await this.server.listMetadata(this.path)) await this.reach(resourceVersion);
  }
}
