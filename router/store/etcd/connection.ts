import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Etcd3, type IOptions } from 'etcd3';
import { errnoOf, invalidField, messageOf, quote } from '../../../src/common/errors.js';

export type Credentials = NonNullable<IOptions['credentials']>;

/** `host`, `host:port` and a URL with a trailing slash all become `scheme://host:port`. */
export function etcdUrl(text: string, secure: boolean): string {
  const withScheme = text.includes('://') ? text : `${secure ? 'https' : 'http'}://${text}`;
  const url = URL.canParse(withScheme) ? new URL(withScheme) : undefined;
  if (url?.username || url?.password) throw invalidField('etcd', 'passwords are not supported: use --etcd-tls-dir');
  if (!url || !['http:', 'https:'].includes(url.protocol) || url.pathname !== '/' || url.search || url.hash) {
    throw invalidField('etcd', `${quote(text)} is not a URL such as https://10.0.0.1:2379`);
  }
  if (secure && url.protocol === 'http:') throw invalidField('etcd', `with --etcd-tls-dir, ${text} must be https`);
  // URL hides a port that is its scheme's default.
  return `${url.protocol}//${url.hostname}:${url.port || (withScheme.match(/:(\d+)\/?$/)?.[1] ?? 2379)}`;
}

export function readCredentials(directory: string): Credentials {
  const read = (name: string): Buffer => {
    try {
      return readFileSync(join(directory, name));
    } catch (error) {
      throw invalidField('etcdTlsDir', `cannot read ${join(directory, name)}: ${errnoOf(error) ?? messageOf(error)}`);
    }
  };
  return { rootCertificate: read('ca.crt'), certChain: read('tls.crt'), privateKey: read('tls.key') };
}

const NO_POLICY = { execute: async (call: () => unknown): Promise<unknown> => call() };

/** A client of one member that sends each call once: the library's retries would repeat writes. */
export function connectMember(url: string, credentials: Credentials | undefined): Etcd3 {
  return new Etcd3({
    hosts: url,
    ...(credentials && { credentials }),
    faultHandling: { global: NO_POLICY, host: () => NO_POLICY } as unknown as IOptions['faultHandling'],
    grpcOptions: {
      'grpc.enable_http_proxy': 0,
      'grpc.max_receive_message_length': 64 * 2 ** 20,
      'grpc.initial_reconnect_backoff_ms': 200,
      'grpc.max_reconnect_backoff_ms': 1000,
      // etcd hangs up on clients that ping more often than every five seconds.
      'grpc.keepalive_time_ms': 10_000,
      'grpc.keepalive_timeout_ms': 5000,
    },
  });
}
