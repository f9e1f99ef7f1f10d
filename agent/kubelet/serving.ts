import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { messageOf } from '../../src/common/errors.js';
import type { Finding } from '../../src/common/report-schemas.js';
import { type RestClient, route } from '../../src/common/rest-client.js';
import type { AttachmentView } from '../../src/common/schemas.js';
import { addressesOf, bindingOf, hasMoved, type IdentityOptions, identityOf } from './identity.js';
import { obstaclesOf } from './platform.js';
import type { Pod, Pods } from './pods.js';

const FIRST_RETRY_MS = 1000;
/** Each attempt costs the API server a call, and a pod can be made to fail for ever. */
const LONGEST_RETRY_MS = 30_000;

export interface ServingOptions extends IdentityOptions {
  router: Pick<RestClient, 'bindAttachment' | 'send'>;
  pods: Pick<Pods, 'warn'>;
  /** Of `checkPlatform`. */
  obstacles: readonly Finding[];
  log: Logger;
}

/** Gives one pod's attachments their endpoint, keeps its labels current, and tells the pod's author what is wrong. */
export class Serving {
  /** If its tenant goes after it has had its endpoint, that was deleted on purpose. */
  #wasServed = false;
  #failure: { pod: Pod; complaint: string; pauseMs: number; untilMs: number } | undefined;
  readonly #options: ServingOptions;

  constructor(pod: Pod, options: ServingOptions) {
    this.#options = options;
    for (const { detail, fix } of obstaclesOf(pod, options.obstacles)) {
      void options.pods.warn(pod, `the pod may be unable to use its RDMA device: ${detail}; ${fix}`);
    }
  }

  /** Returns false while there is more to do. It never rejects, so that one pod holds no other up. */
  async serve(pod: Pod, attach: () => Promise<AttachmentView>): Promise<boolean> {
    try {
      const attachment = await attach();
      if (this.#failure?.pod === pod && performance.now() < this.#failure.untilMs) return false;
      const isDone = await this.#bind(pod, attachment);
      this.#wasServed ||= isDone;
      this.#failure = undefined;
      return isDone;
    } catch (error) {
      this.#complain(pod, `the pod has no RDMA device yet: ${messageOf(error)}`);
      return false;
    }
  }

  async #bind(pod: Pod, { id, endpoint }: AttachmentView): Promise<boolean> {
    const { router, log } = this.#options;
    if (endpoint) {
      const identity = identityOf(pod);
      if (identity && !isDeepStrictEqual(identity, endpoint.pod))
        await router.send('PUT', route`/v1/attachments/${id}/pod`, identity);
      const addresses = addressesOf(pod).map((ip) => ({ ip, interfaceName: 'eth0' }));
      if (hasMoved(pod, endpoint)) await router.send('PUT', route`/v1/attachments/${id}/addresses`, { addresses });
      return true;
    }
    const binding = { ...(await bindingOf(pod, this.#options)), createTenant: !this.#wasServed };
    if (addressesOf(pod).length === 0) {
      // kubelet publishes the address only once it has pulled and started every container. Programs wait meanwhile.
      await router.send('POST', route`/v1/attachments/${id}/promise`);
      return false;
    }
    const bound = (await router.bindAttachment(id, binding)).endpoint;
    const { name, namespace } = pod.metadata;
    log.info({ namespace, pod: name, endpoint: bound?.id, tenant: bound?.tenant }, 'a container has its device');
    return true;
  }

  #complain(pod: Pod, complaint: string): void {
    const isRepeat = this.#failure?.complaint === complaint;
    if (!isRepeat) {
      this.#options.log.warn({ namespace: pod.metadata.namespace, pod: pod.metadata.name }, complaint);
      void this.#options.pods.warn(pod, complaint);
    }
    const pauseMs = isRepeat ? Math.min((this.#failure?.pauseMs ?? 0) * 1.5, LONGEST_RETRY_MS) : FIRST_RETRY_MS;
    this.#failure = { pod, complaint, pauseMs, untilMs: performance.now() + pauseMs };
  }
}
