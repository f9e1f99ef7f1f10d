import { FOLLOWS_LABEL } from '../../src/common/interfaces.js';
import type { RestClient } from '../../src/common/rest-client.js';
import type { AttachmentView } from '../../src/common/schemas.js';
import type { Mount } from '../wiring/edits.js';
import { staticMounts, viewOf } from '../wiring/static-files.js';
import { hasMoved, identityOf, viewKindOf } from './identity.js';
import { Loop } from './loop.js';
import type { Pod, Pods } from './pods.js';
import { Serving, type ServingOptions } from './serving.js';
import { readSlotOwners, type Slots } from './slots.js';

const SLOT_LABEL = 'verbway.dev/slot';
const POD_LABEL = 'verbway.dev/pod-uid';
/** How long kubelet gets to say whose a slot is. It takes milliseconds, unless it refuses the pod after all. */
const UNCLAIMED_MS = 60_000;
const AFTER_ALLOCATE_MS = 100;
const RETRY_MS = 1000;
const UNFINISHED_MS = 1000;
const IDLE_MS = 5000;

export interface ReconcilerOptions extends ServingOptions {
  pluginDirectory: string;
  /** That of `writeStaticFiles`. */
  filesDir: string;
  resourceName: string;
  router: ServingOptions['router'] & Pick<RestClient, 'listAttachments' | 'createAttachment' | 'deleteAttachment'>;
  slots: Slots;
  pods: Pick<Pods, 'living' | 'connect' | 'warn'>;
}

/**
 * Gives each slot of a living pod an attachment bound to the pod's endpoint, and removes all else that it made.
 * It works from kubelet's checkpoint, the router and the API server, so a restart loses nothing.
 */
export class Reconciler {
  readonly #loop: Loop;
  /** By the pod's UID. */
  readonly #servings = new Map<string, Serving>();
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

  /** It does not ask the router, because a failed Allocate fails the pod for good. */
  async allocate(): Promise<Mount[]> {
    const { slots, filesDir } = this.options;
    const slot = await slots.create();
    this.wake();
    return staticMounts(filesDir, slots.pathOf(slot), slots.viewOf(slot));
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
    // Removals come first, and then the pods that have a device: a new pod may have an old one's address.
    for (const slot of new Set([...attachments.keys(), ...(await slots.list()), ...owners.keys()])) {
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
      if (attachment && (!pod || hasOutgrown(pod, attachment))) {
        await router.deleteAttachment(attachment.id);
        attachments.delete(slot);
      }
    }
    for (const [slot, pod] of toServe) {
      const serving = this.#servings.get(pod.metadata.uid) ?? new Serving(pod, this.options);
      this.#servings.set(pod.metadata.uid, serving);
      const isDone = await serving.serve(pod, () => this.#attach(slot, pod, attachments.get(slot)));
      if (!isDone) pauseMs = Math.min(pauseMs, UNFINISHED_MS);
    }
    for (const uid of this.#servings.keys()) if (!living.has(uid)) this.#servings.delete(uid);
    return pauseMs;
  }

  async #attach(slot: string, pod: Pod, present: AttachmentView | undefined): Promise<AttachmentView> {
    const { router, slots, filesDir } = this.options;
    const labels = { [SLOT_LABEL]: slot, [POD_LABEL]: pod.metadata.uid };
    const attachment = present ?? (await router.createAttachment({ labels }));
    await slots.point(slot, attachment.directory, viewOf(filesDir, viewKindOf(pod)));
    return attachment;
  }
}

/** A pod whose labels cannot be told must not keep its old ones. An endpoint of release 0.1 cannot change its addresses. */
function hasOutgrown(pod: Pod, { endpoint }: AttachmentView): boolean {
  if (!endpoint) return false;
  try {
    identityOf(pod);
  } catch {
    return true;
  }
  return hasMoved(pod, endpoint) && !endpoint.labels[FOLLOWS_LABEL];
}
