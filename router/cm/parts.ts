import type { Peers } from '../cluster/peers.js';
import type { Refusal } from '../protocol/refusal.js';
import type { Endpoint, Registry } from '../registry/registry.js';
import type { Lack } from '../store/store.js';
import type { Witnessed } from './messages.js';
import type { Gateway } from './outside.js';

/** What the connection manager needs from the rest of the router. */
export interface CmParts {
  peers: Pick<Peers, 'self' | 'notify' | 'handle' | 'onHostLost'>;
  registry: Pick<Registry, 'endpoint' | 'endpoints' | 'policy' | 'tenant'> & {
    resolver: Pick<Registry['resolver'], 'candidates' | 'resolve' | 'resolvesTo' | 'mistakenFor'>;
  };
  /** Catches up with other routers' writes. */
  refresh(lack: Lack): Promise<void>;
  cutQp(endpointId: string, qpNum: number, peerEndpointId: string): void;
  /** Counts one id against the tenant's quota, or throws a `Refusal`. Returns the function that gives it back. */
  chargeId(tenant: string): () => void;
  /** Tells the operator of a failure that the program learns of only through an event. */
  noteFailure(endpoint: Endpoint, call: string, refusal: Refusal): void;
  /** For a capture. */
  witness?: ((message: Witnessed) => void) | undefined;
  /** With `--backend verbs`. */
  gateway?: Gateway | undefined;
  handshakeMs: number;
}
