import { Groups } from '../../src/common/groups.js';
import { Refusal } from '../protocol/refusal.js';
import { cuts, partyOf } from '../registry/policy.js';
import type { Endpoint, Registry, Target } from '../registry/registry.js';
import type { RefusalLog } from '../sessions/refusal-log.js';
import type { Multicast } from './multicast.js';
import { type ListedQp, type QpObserver, type QpSummary, QueuePair } from './queue-pair.js';

/** The QPs of all clients. It cuts those that policy no longer allows. */
export class QpTable implements QpObserver {
  readonly #byNumber = new Map<number, ListedQp>();
  readonly #byEndpoint = new Groups<string, ListedQp>();
  /** Those that a change of policy could concern. */
  readonly #policed = new Set<ListedQp>();
  readonly #registry: Registry;
  readonly #refusals: RefusalLog;
  readonly #multicast: Multicast;

  constructor(registry: Registry, refusals: RefusalLog, multicast: Multicast) {
    this.#registry = registry;
    this.#refusals = refusals;
    this.#multicast = multicast;
    registry.on('policy-changed', () => this.#applyPolicy());
    registry.on('endpoint-readdressed', (endpoint, lost) => this.#cutFrom(endpoint, lost));
  }

  added(qp: ListedQp): void {
    this.#byNumber.set(qp.qpNum, qp);
    this.#byEndpoint.add(qp.client.endpointId, qp);
  }

  checkAim({ client }: ListedQp, { endpointId, ip }: Target, qpNum: number): void {
    if (endpointId !== client.endpointId || this.find(endpointId, qpNum)) return;
    const mistake = this.#registry.resolver.mistakenFor(client.endpoint, ip);
    if (mistake) throw new Refusal('EHOSTUNREACH', mistake.reason, mistake.message);
  }

  aimed(qp: ListedQp): void {
    const isPoliced = qp.target && (qp.target.tenant !== qp.client.tenant || this.#registry.policy.followsPods);
    this.#policed[isPoliced ? 'add' : 'delete'](qp);
  }

  removed(qp: ListedQp): void {
    if (qp instanceof QueuePair) this.#multicast.detachAll(qp);
    this.#policed.delete(qp);
    this.#byNumber.delete(qp.qpNum);
    this.#byEndpoint.delete(qp.client.endpointId, qp);
  }

  find(endpointId: string, qpNum: number): ListedQp | undefined {
    const qp = this.#byNumber.get(qpNum);
    return qp?.client.endpointId === endpointId ? qp : undefined;
  }

  /** If it is still connected to that peer. */
  cut(endpointId: string, qpNum: number, peerEndpointId: string): void {
    const qp = this.find(endpointId, qpNum);
    if (!qp?.isUsable || qp.target?.endpointId !== peerEndpointId) return;
    this.#refusals.noteFailedQp(endpointId, qpNum, qp.target.ip, 'its rdma_cm connection is no longer allowed');
    qp.fail();
  }

  /** Of one endpoint, or of all, each as it is when its turn comes. */
  *summaries(endpointId?: string): Iterable<QpSummary> {
    for (const qp of endpointId === undefined ? [...this.#byNumber.values()] : this.#byEndpoint.of(endpointId)) {
      if (!qp.client.closed && this.#byNumber.get(qp.qpNum) === qp) yield qp.summary();
    }
  }

  /** The operator's injected fault. */
  failOnPurpose(qp: ListedQp): void {
    this.#refusals.noteFailedQp(qp.client.endpointId, qp.qpNum, qp.target?.ip, 'the operator injected a fault');
    qp.fail();
  }

  /** The engine reports that a QP has gone to ERR by itself. */
  failed(ringsId: number, qpNum: number, reason: string): void {
    const qp = this.#byNumber.get(qpNum);
    if (qp?.client.rings.id === ringsId) this.stopped(qp, reason);
  }

  stopped(qp: ListedQp, reason: string): void {
    qp.stop();
    this.#record(qp, 'workRequest', reason, new Refusal('EIO', 'qp_error', `QP ${qp.qpNum} went to ERR: ${reason}`));
  }

  #applyPolicy(): void {
    for (const qp of this.#policed) {
      const { target, client } = qp;
      if (!target || !qp.isUsable) continue;
      const objection = this.#registry.policy.objection(partyOf(client.endpoint, target.sourceIp), target);
      if (!cuts(objection)) continue;
      const message = `QP ${qp.qpNum} to ${target.ip} was cut: ${objection.message}`;
      this.#record(qp, 'connection', objection.message, new Refusal('EPERM', 'policy_changed', message));
      qp.fail();
    }
  }

  /** Its connections to itself need no network. */
  #cutFrom(endpoint: Endpoint, lost: string[]): void {
    if (lost.length === 0) return;
    for (const qp of this.#byEndpoint.of(endpoint.id)) {
      const { target } = qp;
      if (!target || target.endpointId === endpoint.id) continue;
      if (!qp.isUsable || !lost.includes(target.sourceIp)) continue;
      const cause = `${target.sourceIp} has left its network namespace`;
      const message = `QP ${qp.qpNum} to ${target.ip} was cut: ${cause}`;
      this.#record(qp, 'connection', cause, new Refusal('EADDRNOTAVAIL', 'address_lost', message));
      qp.fail();
    }
  }

  #record({ client, qpNum, target }: ListedQp, command: string, cause: string, refusal: Refusal): void {
    this.#refusals.noteFailedQp(client.endpointId, qpNum, target?.ip, cause);
    this.#refusals.record({ tenant: client.tenant, endpoint: client.endpointId, command }, refusal);
  }
}
