/** Turns rdma_cm's notices into the InfiniBand CM's management datagrams: volume 1, chapter 12, and annex 11. */
import { gidOf, isIpv6 } from '../../src/common/addresses.js';
import { type ConnectionRequest, type Notice, otherSide, type Side, type Witnessed } from '../cm/messages.js';
import { fields, numberFor, Operation, type RocePacket, Transport } from './roce.js';

const Attribute = {
  REQ: 0x10,
  REJ: 0x12,
  REP: 0x13,
  RTU: 0x14,
  DREQ: 0x15,
  DREP: 0x16,
  SIDR_REQ: 0x17,
  SIDR_REP: 0x18,
};
const [MANAGEMENT_QPN, MANAGEMENT_QKEY, UDP_QKEY] = [1, 0x8001_0000, 0x0123_4567];
/** Base version 1, the CM's class in its version 2, and the method Send. */
const CM_SEND = 0x0107_0203;
const [MESSAGE_BYTES, MTU_4096, DEFAULT_PARTITION, SIDR_REJECTED] = [232, 5, 0xffff, 2];
const MOST_CONNECTIONS = 65536;

/** What a later message needs of the earlier ones. */
interface Conversation {
  qpns: Partial<Record<Side, number>>;
  isDatagram: boolean;
  hasHungUp: boolean;
}

/** The parts of a message, by their offsets. */
type Layout = Record<number, Uint8Array>;

function serviceIdOf({ portSpace, target }: ConnectionRequest): bigint {
  return BigInt(portSpace * 0x10000 + target.port);
}

/** rdma_cm's own header, which starts the private data of a request. */
function addressHeader({ fromIp, toIp }: Witnessed, { source }: ConnectionRequest): Buffer {
  const addresses = [fromIp, toIp].map((ip) => (isIpv6(ip) ? gidOf(ip) : gidOf(ip).fill(0, 0, 12)));
  return Buffer.concat([fields(((isIpv6(toIp) ? 6 : 4) << 20) | source.port), ...addresses]);
}

export class CmTranslator {
  readonly #conversations = new Map<string, Conversation>();
  readonly #keepsPrivateData: boolean;

  constructor(keepsPrivateData: boolean) {
    this.#keepsPrivateData = keepsPrivateData;
  }

  /** Undefined for what routers tell each other and no wire has. */
  translate(seen: Witnessed, timeNs: bigint): RocePacket | undefined {
    const { notice, fromIp, toIp } = seen;
    const [attribute, layout] = this.#describe(seen, this.#follow(notice)) ?? [];
    if (attribute === undefined || !layout) return undefined;
    const message = Buffer.alloc(MESSAGE_BYTES);
    for (const [at, bytes] of Object.entries(layout)) Buffer.from(bytes).copy(message, Number(at));
    const header = fields(CM_SEND, 0, BigInt(numberFor(notice.connection)), attribute << 16, 0);
    return {
      timeNs,
      source: gidOf(fromIp),
      destination: gidOf(toIp),
      opcode: Transport.UD | Operation.SEND_ONLY,
      sourceQpn: MANAGEMENT_QPN,
      destinationQpn: MANAGEMENT_QPN,
      psn: 0,
      extensions: [fields(MANAGEMENT_QKEY, MANAGEMENT_QPN), header, message],
      payload: Buffer.alloc(0),
      payloadBytes: 0,
    };
  }

  #follow({ connection, to, message, parameters, request }: Notice): Conversation {
    if (this.#conversations.size === MOST_CONNECTIONS) this.#conversations.clear();
    const known = this.#conversations.get(connection) ?? {
      qpns: {},
      isDatagram: !!request?.datagram,
      hasHungUp: false,
    };
    this.#conversations.set(connection, known);
    if (parameters && message !== 'refusal') known.qpns[otherSide(to)] = parameters.qpNum;
    return known;
  }

  #describe(seen: Witnessed, conversation: Conversation): [attribute: number, Layout] | undefined {
    const { connection, to, message, parameters, request, reason = 0 } = seen.notice;
    const {
      qpNum = 0,
      responderResources = 0,
      initiatorDepth = 0,
      retryCount = 0,
      rnrRetryCount = 0,
    } = parameters ?? {};
    const [own, other] = [otherSide(to), to].map((side) => numberFor(`${connection}/${side}`)) as [number, number];
    const ids = fields(own, other);
    const privateData = Buffer.from((this.#keepsPrivateData && parameters?.privateData) || '', 'base64');
    const srq = Number(parameters?.srq ?? false);

    if (request) {
      const data = Buffer.concat([addressHeader(seen, request), privateData]);
      if (request.datagram) {
        return [Attribute.SIDR_REQ, { 0: fields(own, DEFAULT_PARTITION << 16, serviceIdOf(request)), 16: data }];
      }
      const path = (DEFAULT_PARTITION << 16) | (MTU_4096 << 12) | (rnrRetryCount << 8) | (srq << 3);
      const qp = fields((qpNum << 8) | responderResources, initiatorDepth, 0, (seen.psn << 8) | retryCount, path);
      const gids = Buffer.concat([gidOf(seen.fromIp), gidOf(seen.toIp)]);
      return [Attribute.REQ, { 0: fields(own, 0, serviceIdOf(request)), 32: qp, 56: gids, 140: data }];
    }
    switch (message) {
      case 'response': {
        const depths = (responderResources << 24) | (initiatorDepth << 16) | (rnrRetryCount << 5) | (srq << 4);
        return [Attribute.REP, { 0: ids, 12: fields(qpNum << 8, 0, seen.psn << 8, depths), 36: privateData }];
      }
      case 'answer':
        return [Attribute.SIDR_REP, { 0: fields(other, 0, qpNum << 8, 0n, UDP_QKEY), 96: privateData }];
      case 'ready':
        return [Attribute.RTU, { 0: ids }];
      case 'refusal':
        return conversation.isDatagram
          ? [Attribute.SIDR_REP, { 0: fields(other, SIDR_REJECTED << 24), 96: privateData }]
          : [Attribute.REJ, { 0: ids, 8: fields(reason), 84: privateData }];
      case 'hangup':
        if (conversation.hasHungUp) {
          this.#conversations.delete(connection);
          return [Attribute.DREP, { 0: ids }];
        }
        conversation.hasHungUp = true;
        return [Attribute.DREQ, { 0: ids, 8: fields((conversation.qpns[to] ?? 0) << 8) }];
      default:
        return undefined;
    }
  }
}
