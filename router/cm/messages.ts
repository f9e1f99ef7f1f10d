/** What the routers of a connection's two ends tell each other, on one host as on two. */
import Type, { type Static } from 'typebox';
import { peerMethod } from '../cluster/peers.js';
import { CM_MAX_PRIVATE_DATA, type WireParameters } from '../protocol/commands/cm.js';
import { MESSAGES } from './states.js';

const upTo = (maximum: number) => Type.Integer({ minimum: 0, maximum });
const Name = Type.String({ minLength: 1, maxLength: 128 });
const Ip = Type.String({ maxLength: 45, pattern: '^[0-9a-f.:]+$' });
const End = Type.Object({ endpointId: Name, ip: Ip, port: upTo(0xffff) });

const Parameters = Type.Object({
  qpNum: upTo(0xff_ffff),
  eceVendor: upTo(0xffff_ffff),
  eceOptions: upTo(0xffff_ffff),
  responderResources: upTo(255),
  initiatorDepth: upTo(255),
  flowControl: upTo(255),
  retryCount: upTo(7),
  rnrRetryCount: upTo(7),
  srq: Type.Boolean(),
  trafficClass: Type.Optional(upTo(255)),
  /** Base64. */
  privateData: Type.String({ maxLength: Math.ceil(CM_MAX_PRIVATE_DATA / 3) * 4 }),
});

const Request = Type.Object({
  source: End,
  sourceTenant: Name,
  target: End,
  portSpace: upTo(0xffff),
  datagram: Type.Boolean(),
  psn: upTo(0xff_ffff),
});

const Notice = Type.Object({
  /** Chosen by the active side, and unique among all routers and their restarts. */
  connection: Name,
  to: Type.Enum(['active', 'passive']),
  message: Type.Enum(MESSAGES),
  reason: Type.Optional(upTo(255)),
  parameters: Type.Optional(Parameters),
  request: Type.Optional(Request),
});

export type Parameters = Static<typeof Parameters>;
export type ConnectionRequest = Static<typeof Request>;
export type Notice = Static<typeof Notice>;
export type Side = Notice['to'];

/** A notice that an endpoint of this router sends or gets. */
export interface Witnessed {
  notice: Notice;
  endpointId: string;
  fromIp: string;
  toIp: string;
  /** The first sequence number of the connection's QPs. */
  psn: number;
}

export function otherSide(side: Side): Side {
  return side === 'active' ? 'passive' : 'active';
}

export const cmNotice = peerMethod('cm.notice', Notice);

/** The room for private data in the InfiniBand CM's messages, less rdma_cm's own header. */
export function privateDataLimit(message: 'request' | 'response' | 'refusal', datagram: boolean): number {
  if (datagram) return message === 'request' ? 180 : 136;
  return { request: 56, response: CM_MAX_PRIVATE_DATA, refusal: 148 }[message];
}

export function parametersFromWire({ privateData, privateDataBytes, ...rest }: WireParameters): Parameters {
  return { ...rest, privateData: privateData.toString('base64', 0, privateDataBytes) };
}

const NO_PARAMETERS: Parameters = {
  qpNum: 0,
  eceVendor: 0,
  eceOptions: 0,
  responderResources: 0,
  initiatorDepth: 0,
  flowControl: 0,
  retryCount: 0,
  rnrRetryCount: 0,
  srq: false,
  privateData: '',
};

/** As on hardware, the receiver sees the message's whole field, `fieldBytes` long and padded with zeros. */
export function parametersToWire(parameters: Parameters | undefined, fieldBytes: number): WireParameters {
  const given = parameters ?? NO_PARAMETERS;
  const privateData = Buffer.from(given.privateData, 'base64').subarray(0, fieldBytes);
  return { trafficClass: 0, ...given, privateData, privateDataBytes: fieldBytes };
}
