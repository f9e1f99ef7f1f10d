import type { Logger } from 'pino';
import { flagOf, type RouterConfig } from '../../src/common/config.js';
import { invalidField } from '../../src/common/errors.js';
import type { HostRecord, Store } from '../store/store.js';
import { Certificates } from './certificates.js';
import { listenForLinks } from './link-sockets.js';
import { type LinkParts, Links } from './links.js';
import { Mesh } from './mesh.js';
import { listenForPeers } from './peer-server.js';
import type { Peers } from './peers.js';

export interface ClusterParts extends Pick<LinkParts, 'engine' | 'tenantNumber' | 'chooseCarrier'> {
  config: Pick<RouterConfig, 'store' | 'advertise' | 'tlsDir' | 'peerPort' | 'linkPort' | 'linkSecurity'>;
  log: Logger;
  store: Store;
  peers: Peers;
  /** Gains the address and ports, so open the store afterwards. */
  self: HostRecord;
}

export interface Cluster {
  readonly links: Links;
  /** Also while the store is away. */
  member(host: string): HostRecord | undefined;
  close(): void;
}

/** Listens for other routers' calls and links, and lets `peers` reach them. */
export async function startCluster(parts: ClusterParts): Promise<Cluster> {
  const { config, log, self } = parts;
  const { advertise, tlsDir } = config;
  if (!advertise || advertise === '0.0.0.0' || advertise === '::') {
    throw invalidField(
      flagOf('advertise'),
      `with the ${config.store} store, give the IP at which routers reach this one`,
    );
  }
  if (!tlsDir) {
    throw invalidField(
      flagOf('tlsDir'),
      `the ${config.store} store needs it; "verbway cluster init DIR" makes the files`,
    );
  }

  const certificates = await Certificates.load(tlsDir, log);
  const mesh = new Mesh({ ...parts, certificates });
  const links = new Links({ ...parts, security: config.linkSecurity, member: (host) => mesh.member(host) });
  const opened: { close(): void }[] = [links, mesh, certificates];
  const close = (): void => {
    for (const part of opened.splice(0)) part.close();
  };
  try {
    const calls = await listenForPeers(advertise, config.peerPort, certificates, mesh.admit.bind(mesh));
    opened.push(calls);
    const data = await listenForLinks(advertise, config.linkPort, links.accept.bind(links));
    opened.push(data);
    Object.assign(self, { address: advertise, peerPort: calls.port, linkPort: data.port });
  } catch (error) {
    close();
    throw error;
  }
  return { links, member: (host) => mesh.member(host), close };
}
