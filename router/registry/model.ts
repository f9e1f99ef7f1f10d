import type { EventEmitter } from 'node:events';
import type { Logger } from 'pino';
import type { RouterConfig } from '../../src/common/config.js';
import type { AttachmentView, EndpointView, TenantSpec } from '../../src/common/schemas.js';
import type { TenantSettings } from '../../src/common/tenant.js';
import type { Store } from '../store/store.js';

/** A snapshot: each change makes a new one. */
export interface Tenant {
  readonly name: string;
  readonly spec: TenantSpec;
  readonly revision: string;
  readonly settings: TenantSettings;
}

/** One object for the endpoint's whole life. Only `qos`, `labels`, `pod` and its addresses change while it is in service. */
export type Endpoint = Readonly<EndpointView>;

/** One object for the attachment's whole life. `endpoint` is set once, when it is bound. */
export type Attachment = Readonly<AttachmentView>;

/** Listeners run synchronously, after the change and before REST answers. */
export interface RegistryEvents {
  /** Also for a new tenant, and for each stored one during `start`. */
  'tenant-changed': [Tenant];
  /** It was deleted, or has gone missing from the store. After its endpoints have gone. */
  'tenant-removed': [name: string];
  /** It was deleted or forgotten, so a later tenant of that name must inherit nothing. */
  'tenant-erased': [name: string];
  /** Also for a suspended one, when its tenant is back. */
  'endpoint-added': [Endpoint];
  'endpoint-changed': [Endpoint];
  /** Its network namespace's addresses have changed. */
  'endpoint-readdressed': [Endpoint, lost: string[]];
  /** After its attachments have gone, unless it is only suspended: those stay. */
  'endpoint-removed': [Endpoint];
  'attachment-added': [Attachment];
  /** Also straight after `attachment-added`, for one that is bound from the start. */
  'attachment-bound': [Attachment];
  /** Whoever made a pending one still expects its address. */
  'attachment-promised': [Attachment];
  'attachment-removed': [Attachment];
  /** `Policy` may now answer otherwise. */
  'policy-changed': [];
  /** The last endpoint and the last attachment have gone. */
  idle: [];
}

/** Serves the socket of each attachment. */
export interface AttachmentServer {
  /** Listens on `attachment.socket`, in a directory that exists. If it throws, the attachment is not made. */
  open(attachment: Attachment): void | Promise<void>;
  /** Stops listening and ends the attachment's clients. */
  close(attachment: Attachment): void;
}

export interface RegistryOptions {
  config: Pick<RouterConfig, 'runDir' | 'stateDir' | 'hostId' | 'backend'> &
    Partial<Pick<RouterConfig, 'networkPolicy' | 'tenantDefaults' | 'tenantCreation'>>;
  store: Store;
  log: Logger;
}

export interface RegistryContext extends RegistryOptions {
  events: Pick<EventEmitter<RegistryEvents>, 'emit'>;
}
