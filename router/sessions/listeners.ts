import type { Attachment, AttachmentServer, Registry } from '../registry/registry.js';
import { Binding } from './binding.js';
import { Listener, type Service } from './listener.js';

/** A listener for each attachment. */
export class Listeners implements AttachmentServer {
  readonly #byAttachment = new Map<string, Listener>();
  readonly #service: Service;
  readonly #registry: Registry;
  readonly #pendingSeconds: number;

  constructor(service: Service, registry: Registry, pendingSeconds: number) {
    this.#service = service;
    this.#registry = registry;
    this.#pendingSeconds = pendingSeconds;
    registry.on('attachment-bound', ({ id }) => this.#byAttachment.get(id)?.binding.wake());
    registry.on('attachment-promised', ({ id }) => this.#byAttachment.get(id)?.binding.extend());
  }

  open({ id, socket }: Attachment): void {
    const binding = new Binding(() => this.#registry.attachment(id)?.endpoint, this.#pendingSeconds);
    this.#byAttachment.set(id, new Listener(this.#service, binding, socket));
  }

  close({ id }: { id: string }): void {
    this.#byAttachment.get(id)?.close();
    this.#byAttachment.delete(id);
  }

  closeAll(): void {
    for (const id of this.#byAttachment.keys()) this.close({ id });
  }
}
