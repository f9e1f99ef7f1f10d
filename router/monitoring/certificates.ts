import { X509Certificate } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { RouterConfig } from '../../src/common/config.js';
import { messageOf } from '../../src/common/errors.js';

export interface CertificateState {
  use: 'peer' | 'ca' | 'api' | 'etcd';
  path: string;
  /** Absent if the file cannot be read, and then `error` says why. */
  expires?: Date;
  error?: string;
}

/** The certificate files that this router is configured with, as they are on disk now. */
export function readCertificates({ tlsDir, apiTlsDir, etcdTlsDir }: RouterConfig): Promise<CertificateState[]> {
  const files: CertificateState[] = [];
  if (tlsDir) files.push({ use: 'peer', path: join(tlsDir, 'tls.crt') }, { use: 'ca', path: join(tlsDir, 'ca.crt') });
  if (apiTlsDir) files.push({ use: 'api', path: join(apiTlsDir, 'tls.crt') });
  if (etcdTlsDir) files.push({ use: 'etcd', path: join(etcdTlsDir, 'tls.crt') });
  return Promise.all(
    files.map(async (file) => {
      try {
        return { ...file, expires: new Date(new X509Certificate(await readFile(file.path)).validTo) };
      } catch (error) {
        return { ...file, error: messageOf(error) };
      }
    }),
  );
}
