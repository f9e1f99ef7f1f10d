import type { Logger } from 'pino';
import { Type } from 'typebox';
import { flagOf, type RouterConfig } from '../../src/common/config.js';
import { invalidField, messageOf } from '../../src/common/errors.js';
import type { HostRecord, Store } from '../store/store.js';
import { Certificates } from './certificates.js';
import { listenForLinks } from './link-sockets.js';
import { type LinkParts, Links } from './links.js';
import { Mesh } from './mesh.js';
import { listenForPeers } from './peer-server.js';
import { type Peers, peerMethod } from './peers.js';

const PROBE_TIMEOUT_MS = 2000;
const ping = peerMethod('cluster.ping', Type.Object({}), Type.Object({}));

export interface ClusterParts extends Pick<LinkParts, 'engine' | 'tenantNumber'> {
  config: Pick<RouterConfig, 'store' | 'advertise' | 'tlsDir' | 'peerPort' | 'linkPort'>;
  log: Logger;
  store: Store;
  peers: Peers;
  /** Gains the address and ports, so open the store afterwards. */
  self: HostRecord;
}

export interface Cluster {
  readonly links: Links;
  certificateExpiry(): Date;
  /** Calls another router. Resolves to why that failed, or to undefined. */
  probe(host: string): Promise<string | undefined>;
  close(): void;
}

/** Listens for other routers' calls and links, and lets `peers` reach them. */
export async function startCluster(parts: ClusterParts): Promise<Cluster> {
  const { config, log, peers, self } = parts;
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
  const links = new Links({ ...parts, member: (host) => mesh.member(host) });
  const opened: { close(): void }[] = [links, mesh, certificates];
  const close = (): void => {
    for (const part of opened.splice(0)) part.close();
  };
  peers.handle(ping, () => ({}));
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

  const probe = (host: string): Promise<string | undefined> =>
    peers.request(host, ping, {}, PROBE_TIMEOUT_MS).then(
      () => undefined,
      (error) => mesh.failure(host) ?? messageOf(error),
    );
  return { links, certificateExpiry: () => certificates.expiry, probe, close };
}
