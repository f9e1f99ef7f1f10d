import type { Logger } from 'pino';
import { messageOf } from '../../src/common/errors.js';
import type { RestClient } from '../../src/common/rest-client.js';
import type { AttachmentView } from '../../src/common/schemas.js';
import { addressesOf, bindingOf, type IdentityOptions } from './identity.js';
import { Loop } from './loop.js';
import type { Pod, Pods } from './pods.js';
import { readSlotOwners, type Slots } from './slots.js';

const SLOT_LABEL = 'verbway.dev/slot';
const POD_LABEL = 'verbway.dev/pod-uid';
/** How long kubelet gets to say whose a slot is. It takes milliseconds, unless it refuses the pod after all. */
const UNCLAIMED_MS = 60_000;
const AFTER_ALLOCATE_MS = 100;
const RETRY_MS = 1000;
const IDLE_MS = 5000;

export interface ReconcilerOptions extends IdentityOptions {
  pluginDirectory: string;
  resourceName: string;
  router: Pick<RestClient, 'listAttachments' | 'createAttachment' | 'bindAttachment' | 'deleteAttachment'>;
  slots: Slots;
  pods: Pick<Pods, 'living' | 'connect' | 'warn'>;
  log: Logger;
}

/**
 * Gives each slot of a living pod an attachment bound to the pod's endpoint, and removes all else that it made.
 * It works from kubelet's checkpoint, the router and the API server, so a restart loses nothing.
 */
export class Reconciler {
  readonly #loop: Loop;
  /** Pods that have had their endpoint. If their tenant goes after that, it was deleted on purpose. */
  readonly #served = new Set<string>();
  readonly #complaints = new Map<string, string>();
  #connected = false;

  constructor(private readonly options: ReconcilerOptions) {
    this.#loop = new Loop('cannot bring the endpoints up to date', options.log, RETRY_MS, () => this.#pass());
  }

  /** It has been able to read pods. */
  get connected(): boolean {
    return this.#connected;
  }

  wake(): void {
    this.#loop.wake();
  }

  /** Attaches the slots that kubelet has recorded by now. It does not wait for addresses, which would delay them. */
  catchUp(): Promise<void> {
    return this.#loop.runOnce();
  }

  stop(): Promise<void> {
    return this.#loop.stop();
  }

  /** Returns the path to mount. It does not ask the router, because a failed Allocate fails the pod for good. */
  async allocate(): Promise<string> {
    const { slots } = this.options;
    const slot = await slots.create();
    this.wake();
    return slots.pathOf(slot);
  }

  async #pass(): Promise<number> {
    const { router, slots, pods, pluginDirectory, resourceName } = this.options;
    await pods.connect();
    this.#connected = true;
    const attachments = new Map<string, AttachmentView>();
    const owners = await readSlotOwners(pluginDirectory, resourceName);
    for (const attachment of await router.listAttachments()) {
      const { [SLOT_LABEL]: slot, [POD_LABEL]: uid } = attachment.labels;
      if (!slot || !uid) continue;
      attachments.set(slot, attachment);
      // A checkpoint that is lost or reset must not take running pods' devices with it.
      owners.set(slot, uid);
    }
    const living = await pods.living(new Set(owners.values()));

    let pauseMs = IDLE_MS;
    const toServe = new Map<string, Pod>();
    // Removals come first: a new pod may have an old one's address.
    for (const slot of new Set([...(await slots.list()), ...attachments.keys(), ...owners.keys()])) {
      const owner = owners.get(slot);
      const pod = living.get(owner ?? '');
      const attachment = attachments.get(slot);
      const ageMs = owner ? Number.POSITIVE_INFINITY : await slots.ageMs(slot);
      if (ageMs < UNCLAIMED_MS) {
        pauseMs = Math.min(pauseMs, Math.max(AFTER_ALLOCATE_MS, ageMs));
        continue;
      }
      if (pod) toServe.set(slot, pod);
      else await slots.remove(slot);
      if (attachment && (!pod || hasMoved(pod, attachment))) {
        await router.deleteAttachment(attachment.id);
        attachments.delete(slot);
      }
    }
    for (const [slot, pod] of toServe) {
      if (!(await this.#serve(slot, pod, attachments.get(slot)))) pauseMs = Math.min(pauseMs, RETRY_MS);
    }
    for (const memory of [this.#served, this.#complaints]) {
      for (const uid of memory.keys()) if (!living.has(uid)) memory.delete(uid);
    }
    return pauseMs;
  }

  /** Returns false if it should be tried again. One pod's failure holds no other up. */
  async #serve(slot: string, pod: Pod, present: AttachmentView | undefined): Promise<boolean> {
    const { router, slots, pods, log } = this.options;
    const { uid, name, namespace } = pod.metadata;
    try {
      const attachment =
        present ?? (await router.createAttachment({ labels: { [SLOT_LABEL]: slot, [POD_LABEL]: uid } }));
      await slots.point(slot, attachment.directory);
      if (!attachment.endpoint) {
        // The address is published after the container has started. Opening the device waits meanwhile.
        if (addressesOf(pod).length === 0) return true;
        const binding = { ...(await bindingOf(pod, this.options)), createTenant: !this.#served.has(uid) };
        const { endpoint } = await router.bindAttachment(attachment.id, binding);
        log.info(
          { namespace, pod: name, endpoint: endpoint?.id, tenant: endpoint?.tenant },
          'a container has its device',
        );
      }
      this.#served.add(uid);
      this.#complaints.delete(uid);
      return true;
    } catch (error) {
      const complaint = `the pod has no RDMA device yet: ${messageOf(error)}`;
      if (this.#complaints.get(uid) !== complaint) {
        log.warn({ namespace, pod: name }, complaint);
        void pods.warn(pod, complaint);
      }
      this.#complaints.set(uid, complaint);
      return false;
    }
  }
}

/** A pod whose sandbox is made anew may get other addresses. */
function hasMoved(pod: Pod, { endpoint }: AttachmentView): boolean {
  return endpoint !== undefined && addressesOf(pod).some((ip) => !endpoint.addresses.includes(ip));
}
