/** peers.proto, loaded, with its messages as TypeScript sees them. */
import { join } from 'node:path';
import type { MethodDefinition } from '@grpc/grpc-js';
import { loadSync, type ServiceDefinition } from '@grpc/proto-loader';
import { PACKAGE_ROOT } from '../../src/common/version.js';
import type { Envelope } from './peers.js';

export interface Opening {
  host: string;
  startedAt: string;
  receiverStartedAt: string;
  session: string;
}

export interface Batch {
  opening?: Opening | null;
  sequence: number;
  envelopes: Envelope[];
}

export interface Receipt {
  nextSequence: number;
}

export const MAX_BODY_BYTES = 2 ** 20;

const proto = loadSync(join(PACKAGE_ROOT, 'router/cluster/peers.proto'), {
  longs: Number,
  enums: String,
  defaults: true,
});
const service = proto['verbway.peers.v1.Router'] as ServiceDefinition;
export const DELIVER = service.Deliver as unknown as MethodDefinition<Batch, Receipt>;

export const CHANNEL_OPTIONS = {
  'grpc.max_receive_message_length': 4 * MAX_BODY_BYTES,
  'grpc.keepalive_time_ms': 2000,
  'grpc.keepalive_timeout_ms': 3000,
  'grpc.enable_channelz': 0,
};

export function hostPort(address: string, port: number): string {
  return address.includes(':') ? `[${address}]:${port}` : `${address}:${port}`;
}
