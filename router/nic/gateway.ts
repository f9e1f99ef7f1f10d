/**
 * Connects tenants' rdma_cm ids to peers that have no Verbway. For each it makes the handshake on an id of the kernel's,
 * and lets one real QP of the tenant's take the path that comes of it. Nothing that the program says aims a QP outside.
 */
import type { Logger } from 'pino';
import { gidOf, ipOfGid } from '../../src/common/addresses.js';
import { errnoOf, messageOf } from '../../src/common/errors.js';
import type { Notice, Parameters } from '../cm/messages.js';
import type { Address, Id, Peer } from '../cm/model.js';
import { admits, type Gateway, type Inside } from '../cm/outside.js';
import type { KernelCm, KernelCmEvent, KernelParameters } from '../engine/kernel-cm.js';
import type { OutsidePath } from '../engine/nic.js';
import { CmEventType } from '../protocol/commands/cm.js';
import { QpEvent, QpType } from '../protocol/constants.js';
import { Refusal } from '../protocol/refusal.js';
import type { Endpoint, Registry } from '../registry/registry.js';
import { type HostPort, type Marks, sourceFor } from './addressing.js';
import type { Publication } from './published.js';
import type { Passage, RealQp } from './real-qp.js';

const ROUTE_RESOLVED = 2;
/** The kernel gives up on a silent peer well before this. */
const PARTING_MS = 120_000;

export interface GatewayParts {
  cm(): KernelCm<OutsidePath>;
  registry: Pick<Registry, 'tenant'>;
  port(): HostPort;
  marksOf(tenant: string): Marks;
  findQp(qpn: number): RealQp | undefined;
  /** Before a QP's number is told. It may throw a `Refusal`. */
  expose(qp: RealQp): void;
  publicationOf(listener: number): Publication | undefined;
  /** Rejects with a `Refusal` if that is a port which a router publishes for a tenant. */
  checkNotPublished(target: Address): Promise<void>;
  noteFailure(endpoint: Pick<Endpoint, 'tenant' | 'id'>, refusal: Refusal): void;
  log: Pick<Logger, 'debug'>;
}

interface Crossing {
  readonly id: Id;
  readonly peer: Peer;
  /** The kernel's. */
  kernelId?: number;
  /** Until the request is sent. */
  offer?: Parameters | undefined;
  /** From the handshake, until a QP takes it. */
  path?: OutsidePath | undefined;
  /** The one that its program has named, or that has taken the path. */
  qp?: RealQp;
  passage?: Passage;
  peerHasLeft?: boolean;
  timer?: NodeJS.Timeout;
}

function toKernel(parameters: Parameters | undefined): KernelParameters {
  const none = {
    qpNum: 0,
    responderResources: 0,
    initiatorDepth: 0,
    flowControl: 0,
    retryCount: 0,
    rnrRetryCount: 0,
    srq: false,
  };
  return { ...none, ...parameters, privateData: Buffer.from(parameters?.privateData ?? '', 'base64') };
}

function fromKernel({ privateData, ...rest }: KernelParameters): Parameters {
  return { ...rest, eceVendor: 0, eceOptions: 0, privateData: privateData.toString('base64') };
}

export class OutsideGateway implements Gateway {
  readonly #parts: GatewayParts;
  readonly #byId = new Map<Id, Crossing>();
  readonly #byKernelId = new Map<number, Crossing>();
  /** Those that have a `path`. */
  readonly #waiting = new Set<Crossing>();
  #inside: Inside | undefined;

  constructor(parts: GatewayParts) {
    this.#parts = parts;
  }

  serve(inside: Inside): void {
    this.#inside = inside;
  }

  take(id: Id, { message, parameters }: Notice): void {
    if (message === 'request' && id.peer) this.#byId.set(id, { id, peer: id.peer, offer: parameters });
    const crossing = this.#byId.get(id);
    if (crossing) this.#guarded(crossing, () => this.#fromInside(crossing, message, parameters));
  }

  takeEvent(event: KernelCmEvent<OutsidePath>): void {
    const crossing = this.#byKernelId.get(event.id);
    if (event.type === CmEventType.connectRequest) this.#admit(event);
    else if (crossing) this.#guarded(crossing, () => this.#fromOutside(crossing, event));
  }

  /** For a QP on its way to RTR: the path of a handshake of its own process's endpoint with that peer, if there is one. */
  passageFor(qp: RealQp, ip: string, destinationQpn: number): Passage | undefined {
    for (const crossing of this.#waiting) {
      const { id, peer, path } = crossing;
      const isOwn = id.session.endpoint.id === qp.endpointId && (crossing.qp ?? qp) === qp && qp.type === QpType.RC;
      if (!isOwn || peer.ip !== ip || path?.destinationQpn !== destinationQpn) continue;
      this.#parts.expose(qp);
      this.#waiting.delete(crossing);
      const trafficClass = this.#parts.marksOf(qp.tenant).dscp << 2;
      crossing.qp = qp;
      crossing.passage = {
        path: { ...path, address: { ...path.address, trafficClass } },
        sourceIp: id.local.ip,
        isOpen: true,
      };
      return crossing.passage;
    }
    return undefined;
  }

  /** Whatever goes wrong ends that one connection, and the operator hears why. */
  #guarded(crossing: Crossing, step: () => void | Promise<void>): void {
    (async () => step())().catch((error: unknown) => {
      if (!this.#byId.has(crossing.id)) return;
      const { ip, port } = crossing.peer;
      const cure = errnoOf(error) === 'ELIBACC' ? "; install the host's librdmacm" : '';
      const failure = new Refusal(
        'EHOSTUNREACH',
        'outside_unreachable',
        `${ip} port ${port}: ${messageOf(error)}${cure}`,
      );
      const refusal = error instanceof Refusal ? error : failure;
      this.#parts.noteFailure(crossing.id.session.endpoint, refusal);
      this.#end(crossing);
      this.#inside?.feed(crossing.id, 'sever', { error: refusal.errnoValue });
    });
  }

  async #fromInside(crossing: Crossing, message: Notice['message'], parameters: Parameters | undefined): Promise<void> {
    const { kernelId } = crossing;
    if (message === 'request') return this.#dial(crossing);
    if (kernelId === undefined) return this.#end(crossing);
    const cm = this.#parts.cm();
    if (message === 'response') {
      this.#name(crossing, parameters);
      return cm.accept(kernelId, toKernel(parameters));
    }
    if (message === 'ready') return cm.establish(kernelId);
    this.#closePassage(crossing);
    try {
      if (message === 'hangup') cm.disconnect(kernelId);
      else cm.reject(kernelId, toKernel(parameters));
      if (message === 'hangup' && !crossing.peerHasLeft) {
        crossing.timer = setTimeout(() => this.#end(crossing), PARTING_MS).unref();
        return;
      }
    } catch (error) {
      // The kernel's id is in no state for that. Destroying it tells the peer what there is to tell.
      this.#parts.log.debug(messageOf(error));
    }
    this.#end(crossing);
    this.#inside?.feed(crossing.id, 'peer:unreachable');
  }

  async #dial(crossing: Crossing): Promise<void> {
    const { cm, port, marksOf, checkNotPublished } = this.#parts;
    const { id, peer } = crossing;
    this.#name(crossing, crossing.offer);
    await checkNotPublished(peer);
    if (!this.#byId.has(id)) return;
    const source = sourceFor(port().address, peer.ip);
    const trafficClass = marksOf(id.session.endpoint.tenant).dscp << 2;
    crossing.kernelId = cm().resolve(
      source && { ip: source, port: 0 },
      { ip: gidOf(peer.ip), port: peer.port },
      trafficClass,
    );
    this.#byKernelId.set(crossing.kernelId, crossing);
  }

  async #fromOutside(crossing: Crossing, event: KernelCmEvent<OutsidePath>): Promise<void> {
    const { id } = crossing;
    const [cm, parameters] = [this.#parts.cm(), fromKernel(event.parameters)];
    switch (event.type) {
      case CmEventType.addrResolved:
        if (!this.#isOnOwnPort(event))
          throw new Error('the host reaches it by another RDMA port than the NIC path has');
        return cm.resolveRoute(event.id);
      case ROUTE_RESOLVED:
        return cm.connect(event.id, toKernel(crossing.offer));
      case CmEventType.connectResponse:
        // The port may have been published since the request left.
        await this.#parts.checkNotPublished(crossing.peer);
        if (!this.#byId.has(id) || crossing.timer) return;
        this.#offerPath(crossing, event.path);
        return this.#inside?.feed(id, 'peer:response', { parameters });
      case CmEventType.established:
        return this.#inside?.feed(id, 'peer:ready');
      case CmEventType.rejected:
        this.#end(crossing);
        return this.#inside?.feed(id, 'peer:refusal', { parameters, reason: event.status });
      case CmEventType.disconnected:
        crossing.peerHasLeft = true;
        if (crossing.timer) this.#end(crossing);
        return this.#inside?.feed(id, 'peer:hangup');
      case CmEventType.timewaitExit:
        return;
      default:
        throw new Error(`the kernel's rdma_cm gave event ${event.type}, status ${event.status}`);
    }
  }

  #admit(event: KernelCmEvent<OutsidePath>): void {
    const { cm, publicationOf, registry, log } = this.#parts;
    const peer = { ip: ipOfGid(event.peer.ip), port: event.peer.port };
    const { tenant = '', hostPort } = publicationOf(event.listener) ?? {};
    const rule = registry
      .tenant(tenant)
      ?.settings.published.find((each) => each.hostPort === hostPort && admits(each, peer.ip));
    const isUsable = rule && event.path && this.#isOnOwnPort(event);
    const id = isUsable ? this.#inside?.request(tenant, rule.port, peer, fromKernel(event.parameters)) : undefined;
    if (!id?.peer) {
      log.debug(
        { tenant, from: peer.ip, hostPort },
        `refused a client outside: ${rule ? 'nothing listens' : 'no rule admits it'}`,
      );
      // That rejects the request.
      void cm().destroy(event.id);
      return;
    }
    const crossing = { id, peer: id.peer, kernelId: event.id };
    this.#byId.set(id, crossing);
    this.#byKernelId.set(event.id, crossing);
    this.#offerPath(crossing, event.path);
  }

  #isOnOwnPort({ device, port }: KernelCmEvent<OutsidePath>): boolean {
    const own = this.#parts.port();
    return device === own.device && port === own.number;
  }

  #offerPath(crossing: Crossing, path: OutsidePath | undefined): void {
    crossing.path = path;
    this.#waiting.add(crossing);
  }

  /** The peer will send to the QP that the program names, so that must be the program's own. */
  #name(crossing: Crossing, parameters: Parameters | undefined): void {
    const qp = this.#parts.findQp(parameters?.qpNum ?? 0);
    if (qp?.endpointId !== crossing.id.session.endpoint.id || qp.type !== QpType.RC || (crossing.qp ?? qp) !== qp) {
      const message = "a connection to a peer outside Verbway must name this endpoint's own RC QP, which it then uses";
      throw new Refusal('EINVAL', 'foreign_qp', message);
    }
    this.#parts.expose(qp);
    crossing.qp = qp;
  }

  /** No QP stays aimed outside beyond its connection, since a rule's removal could not find it then. */
  #closePassage(crossing: Crossing): void {
    this.#waiting.delete(crossing);
    if (!crossing.passage?.isOpen) return;
    crossing.passage.isOpen = false;
    void crossing.qp?.fail(QpEvent.SILENT_FAILURE);
  }

  #end(crossing: Crossing): void {
    clearTimeout(crossing.timer);
    this.#closePassage(crossing);
    this.#byId.delete(crossing.id);
    if (crossing.kernelId !== undefined && this.#byKernelId.delete(crossing.kernelId))
      void this.#parts.cm().destroy(crossing.kernelId);
  }
}
