import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Etcd3, type IOptions } from 'etcd3';
import { errnoOf, invalidField, messageOf, quote } from '../../../src/common/errors.js';

export const CALL_TIMEOUT_MS = 3000;

export function within(milliseconds = CALL_TIMEOUT_MS): { deadline: number } {
  return { deadline: Date.now() + milliseconds };
}

/** `host`, `host:port` and a URL with a trailing slash all become `scheme://host:port`. */
export function etcdUrl(text: string, secure: boolean): string {
  const withScheme = text.includes('://') ? text : `${secure ? 'https' : 'http'}://${text}`;
  const url = URL.canParse(withScheme) ? new URL(withScheme) : undefined;
  if (url?.username || url?.password) throw invalidField('etcd', 'passwords are not supported: use --etcd-tls-dir');
  if (!url || !['http:', 'https:'].includes(url.protocol) || url.pathname !== '/' || url.search || url.hash) {
    throw invalidField('etcd', `${quote(text)} is not a URL such as http://10.0.0.1:2379`);
  }
  if (secure && url.protocol === 'http:') throw invalidField('etcd', `with --etcd-tls-dir, ${text} must be https`);
  // URL hides a port that is its scheme's default.
  return `${url.protocol}//${url.hostname}:${url.port || (withScheme.match(/:(\d+)\/?$/)?.[1] ?? 2379)}`;
}

function readCredentials(directory: string): NonNullable<IOptions['credentials']> {
  const read = (name: string): Buffer => {
    try {
      return readFileSync(join(directory, name));
    } catch (error) {
      throw invalidField('etcdTlsDir', `cannot read ${join(directory, name)}: ${errnoOf(error) ?? messageOf(error)}`);
    }
  };
  return { rootCertificate: read('ca.crt'), certChain: read('tls.crt'), privateKey: read('tls.key') };
}

export function connectEtcd(urls: readonly string[], tlsDir: string | undefined): Etcd3 {
  const hosts = urls.map((url) => etcdUrl(url, tlsDir !== undefined));
  if (new Set(hosts.map((host) => host.split(':')[0])).size > 1) {
    throw invalidField('etcd', 'the URLs must be all http or all https');
  }
  // The default circuit breaker steers round a dead member. With one member it would only delay recovery.
  const noBreaker = { host: () => ({ execute: async (call: () => unknown) => call() }) } as unknown;
  return new Etcd3({
    hosts,
    ...(tlsDir !== undefined && { credentials: readCredentials(tlsDir) }),
    ...(hosts.length === 1 && { faultHandling: noBreaker as IOptions['faultHandling'] }),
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
