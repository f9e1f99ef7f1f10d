import type { Logger } from 'pino';
import { messageOf } from '../../src/common/errors.js';
import { type ApiObject, KubernetesApi, type ObjectMeta } from '../../src/common/kubernetes/api.js';
import { Mirror } from '../../src/common/kubernetes/mirror.js';

interface Container {
  restartPolicy?: string;
  ports?: { name?: string; protocol?: string; containerPort: number }[];
}

export interface Pod extends ApiObject {
  spec?: {
    hostNetwork?: boolean;
    hostUsers?: boolean;
    runtimeClassName?: string;
    containers?: Container[];
    initContainers?: Container[];
  };
  status?: { phase?: string; podIPs?: { ip: string }[] };
}

/** Follows only the pods that have a device, each with a watch of its own, so that other pods cost nothing. */
export class Pods {
  /** By UID. A pod that has gone keeps its entry, without a mirror, so that it is not looked for again. */
  readonly #followed = new Map<string, Mirror<Pod> | undefined>();
  #api: KubernetesApi | undefined;

  constructor(
    private readonly nodeName: string,
    private readonly log: Logger,
    private readonly onChange: () => void,
  ) {}

  /** Those of `uids` that still exist and have not finished. Stops following all others. */
  async living(uids: ReadonlySet<string>): Promise<Map<string, Pod>> {
    for (const [uid, mirror] of this.#followed) {
      if (uids.has(uid)) continue;
      mirror?.close();
      this.#followed.delete(uid);
    }
    const unknown = [...uids].filter((uid) => !this.#followed.has(uid));
    if (unknown.length > 0) await this.#follow(unknown);

    const living = new Map<string, Pod>();
    for (const [uid, mirror] of this.#followed) {
      const [pod] = mirror?.items.values() ?? [];
      const finished = pod?.status?.phase === 'Succeeded' || pod?.status?.phase === 'Failed';
      if (pod?.metadata.uid === uid && !finished) {
        living.set(uid, pod);
      } else {
        mirror?.close();
        this.#followed.set(uid, undefined);
      }
    }
    return living;
  }

  /** Loads the client ahead of the first pod, and checks that the agent may read pods. */
  async connect(): Promise<KubernetesApi> {
    if (this.#api) return this.#api;
    const api = await KubernetesApi.connect();
    await this.#listOnNode(api, { resourceVersion: '0' });
    this.#api = api;
    return api;
  }

  /** Shows `message` in `kubectl describe pod`, which is where the pod's author can see it. */
  async warn({ metadata: { name, namespace, uid } }: Pod, message: string): Promise<void> {
    const time = new Date().toISOString();
    const event = {
      metadata: { generateName: 'verbway-' },
      involvedObject: { apiVersion: 'v1', kind: 'Pod', name, namespace, uid },
      source: { component: 'verbway-agent', host: this.nodeName },
      type: 'Warning',
      reason: 'NoRdmaDevice',
      message,
      firstTimestamp: time,
      lastTimestamp: time,
    };
    await this.#api?.send('POST', `/api/v1/namespaces/${namespace}/events`, event).catch((error: unknown) => {
      this.log.debug({ namespace, pod: name }, `cannot record an event: ${messageOf(error)}`);
    });
  }

  close(): void {
    for (const mirror of this.#followed.values()) mirror?.close();
    this.#api?.close();
  }

  async #listOnNode(api: KubernetesApi, query: Record<string, string>): Promise<Map<string, ObjectMeta>> {
    const pods = await api.listMetadata('/api/v1/pods', { ...query, fieldSelector: `spec.nodeName=${this.nodeName}` });
    return new Map(pods.map((metadata) => [metadata.uid, metadata]));
  }

  async #follow(uids: string[]): Promise<void> {
    const api = await this.connect();
    // The server's cache is cheap but may lag, so only a consistent read may say that a pod has gone.
    let onNode = await this.#listOnNode(api, { resourceVersion: '0' });
    if (uids.some((uid) => !onNode.has(uid))) onNode = await this.#listOnNode(api, {});
    for (const uid of uids) {
      const found = onNode.get(uid);
      const mirror =
        found &&
        new Mirror<Pod>(api, {
          path: `/api/v1/namespaces/${found.namespace}/pods`,
          query: { fieldSelector: `metadata.name=${found.name}` },
          onChange: this.onChange,
          onFailure: (error) => this.log.debug({ pod: found.name }, `the watch failed: ${messageOf(error)}`),
        });
      await mirror?.start();
      this.#followed.set(uid, mirror);
    }
  }
}
