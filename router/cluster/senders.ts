import { gidOf } from '../../src/common/addresses.js';
import { type Engine, endpointKey } from '../engine/addon.js';
import type { Hosting } from '../registry/hosting.js';
import type { Links, LinkTarget } from './links.js';

interface Link {
  id: number;
  tenant: string;
  target: LinkTarget;
}

export interface SenderParts {
  links: Pick<Links, 'onLink'>;
  hosting: Pick<Hosting, 'addressesOf' | 'onChange'>;
  engine: Pick<Engine, 'setSenders'>;
}

const farEnd = (host: string, tenant: string): string => `${tenant}/${host}`;

/** Tells the engine whose datagrams each link may bring: those of the far host's endpoints, in the far tenant. */
export function restrictSenders({ links, hosting, engine }: SenderParts): void {
  const byFarEnd = new Map<string, Set<Link>>();
  const due = new Map<Link, boolean>();

  const flush = (): void => {
    for (const [{ id, tenant, target }, exists] of due) {
      const senders = (exists ? hosting.addressesOf(target.host, target.tenant) : []).map(({ endpointId, ip }) => ({
        endpoint: endpointKey(endpointId),
        gid: gidOf(ip),
      }));
      // It can only fail because the engine has stopped.
      engine.setSenders(id, { senders, multicast: tenant === target.tenant }).catch(() => {});
    }
    due.clear();
  };
  const update = (link: Link, exists: boolean): void => {
    if (due.size === 0) queueMicrotask(flush);
    due.set(link, exists);
  };

  links.onLink((link, exists) => {
    const key = farEnd(link.target.host, link.target.tenant);
    const sharing = byFarEnd.get(key) ?? new Set();
    sharing[exists ? 'add' : 'delete'](link);
    if (sharing.size > 0) byFarEnd.set(key, sharing);
    else byFarEnd.delete(key);
    update(link, exists);
  });
  hosting.onChange((host, tenant) => {
    for (const link of byFarEnd.get(farEnd(host, tenant)) ?? []) update(link, true);
  });
}
