/** How a router proves which one it is, and how it knows the others. */
import { X509Certificate } from 'node:crypto';
import type { KeyPair } from '../../src/common/x509.js';
import type { HostRecord } from '../store/store.js';

export interface Identity {
  readonly own: KeyPair;
  /** What has signed every router's certificate. With none, each signs its own and publishes it in the store. */
  readonly authority: string | undefined;
  /** How many certificates it knows to be withdrawn. */
  readonly revocations: number;
  /** Why the certificate, which names `host`, is not to be believed. TLS has checked it against `authority`. */
  objection(certificate: X509Certificate, host: HostRecord | undefined): string | undefined;
  /** After any of the above has changed. */
  onChange(listener: () => void): void;
  close(): void;
}

function isPublishedBy(host: HostRecord | undefined, certificate: X509Certificate): boolean {
  try {
    return new X509Certificate(host?.certificate ?? '').raw.equals(certificate.raw);
  } catch {
    return false;
  }
}

/** For a store in which only its own router can write a host's record. The key never leaves this process. */
export async function publishIdentity(self: HostRecord): Promise<Identity> {
  const { LONGEST_DAYS, makeCertificate, routerHolder } = await import('../../src/common/x509.js');
  const own = await makeCertificate(routerHolder(self.id), LONGEST_DAYS);
  self.certificate = own.cert;
  return {
    own,
    authority: undefined,
    revocations: 0,
    objection: (certificate, host) => (isPublishedBy(host, certificate) ? undefined : 'is not the one in the store'),
    onChange: () => {},
    close: () => {},
  };
}
