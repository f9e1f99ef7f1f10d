import type { Logger } from 'pino';
import { flagOf, type RouterConfig } from '../../src/common/config.js';
import { invalidField } from '../../src/common/errors.js';
import type { Engine } from '../engine/addon.js';
import type { Duplicates } from '../registry/duplicates.js';
import type { Hosting } from '../registry/hosting.js';
import type { HostRecord, Store } from '../store/store.js';
import { Certificates } from './certificates.js';
import { exchangeDuplicates } from './duplicate-notices.js';
import { type Identity, publishIdentity } from './identity.js';
import { LinkExcuses } from './link-excuses.js';
import { listenForLinks } from './link-sockets.js';
import { type LinkParts, Links } from './links.js';
import { Mesh } from './mesh.js';
import { listenForPeers } from './peer-server.js';
import type { Peers } from './peers.js';
import { followRefusedHosts } from './refused-hosts.js';
import { restrictSenders, type SenderParts } from './senders.js';

export interface ClusterParts extends Pick<LinkParts, 'tenantNumber' | 'chooseCarrier' | 'portCount'> {
  config: Pick<
    RouterConfig,
    'store' | 'advertise' | 'tlsDir' | 'refusedHosts' | 'peerPort' | 'linkPort' | 'linkSecurity'
  >;
  log: Logger;
  store: Store;
  peers: Peers;
  engine: LinkParts['engine'] & SenderParts['engine'] & Pick<Engine, 'excuseLink'>;
  hosting: Hosting;
  duplicates: Duplicates;
  /** Gains the address, the ports and perhaps a certificate, so open the store afterwards. */
  self: HostRecord;
}

export interface Cluster {
  readonly links: Links;
  /** Also while the store is away. */
  member(host: string): HostRecord | undefined;
  /** How many certificates it knows to be withdrawn. */
  revocations(): number;
  close(): void;
}

async function identityOf({ config, self, log }: ClusterParts): Promise<Identity> {
  if (config.tlsDir) return Certificates.load(config.tlsDir, self.id, log);
  if (config.store === 'kubernetes') return publishIdentity(self);
  const cure = '"verbway cluster init DIR HOST..." makes the files';
  throw invalidField(flagOf('tlsDir'), `the ${config.store} store needs it; ${cure}`);
}

/** Listens for other routers' calls and links, and lets `peers` reach them. */
export async function startCluster(parts: ClusterParts): Promise<Cluster> {
  const { config, log, self, peers, hosting } = parts;
  const { advertise, refusedHosts } = config;
  if (!advertise || advertise === '0.0.0.0' || advertise === '::') {
    throw invalidField(
      flagOf('advertise'),
      `with the ${config.store} store, give the IP at which routers reach this one`,
    );
  }

  let mesh: Mesh | undefined;
  const refused = refusedHosts ? await followRefusedHosts(refusedHosts, log, () => mesh?.reviewTrust()) : undefined;
  const identity = await identityOf(parts).catch((error: unknown) => {
    refused?.close();
    throw error;
  });
  mesh = new Mesh({ ...parts, identity, isRefused: (host) => refused?.value.has(host) ?? false });
  const links = new Links({ ...parts, security: config.linkSecurity, member: (host) => mesh.member(host) });
  restrictSenders({ ...parts, links });
  peers.onHostLost((host) => hosting.forget(host));
  // Pods have addresses of their own, and there no node may make another's ambiguous.
  if (config.store === 'etcd') exchangeDuplicates(peers, parts.store, parts.duplicates);
  const excuses = new LinkExcuses({ ...parts, isRestarting: (host) => mesh.isRestarting(host) });
  links.onLink(({ id, tenant, target }, exists) =>
    exists ? excuses.add(id, tenant, target.host) : excuses.delete(id),
  );
  const opened: { close(): void }[] = [excuses, links, mesh, identity, ...(refused ? [refused] : [])];
  const close = (): void => {
    for (const part of opened.splice(0)) part.close();
  };
  try {
    const calls = await listenForPeers(advertise, config.peerPort, identity, mesh);
    opened.push(calls);
    const data = await listenForLinks(advertise, config.linkPort, links.accept.bind(links));
    opened.push(data);
    Object.assign(self, { address: advertise, peerPort: calls.port, linkPort: data.port });
  } catch (error) {
    close();
    throw error;
  }
  return { links, member: (host) => mesh.member(host), revocations: () => identity.revocations, close };
}
