import { Type } from 'typebox';
import { IpAddress, Name } from '../../src/common/schemas.js';
import type { Duplicates } from '../registry/duplicates.js';
import type { Store } from '../store/store.js';
import { type Peers, peerMethod } from './peers.js';

/** As many as fit in a message. */
const MOST_TOLD = 4096;

const Duplicate = Type.Object({ tenant: Name, ip: IpAddress, endpointId: Type.String({ maxLength: 63 }) });
const tell = peerMethod('addresses.duplicates', Type.Array(Duplicate, { maxItems: MOST_TOLD }));

/** The store holds one owner for an address, so routers tell each other of the rest. All that it does is refuse. */
export function exchangeDuplicates(peers: Peers, store: Pick<Store, 'hosts' | 'watch'>, duplicates: Duplicates): void {
  const inform = (host: string): void => {
    if (host === peers.self || !store.hosts().has(host)) return;
    const own = duplicates.own.slice(0, MOST_TOLD);
    peers.notify(
      host,
      tell,
      own.map(({ tenant, ip, endpointId }) => ({ tenant, ip, endpointId })),
    );
  };
  const informNewcomer = (host: string): void => {
    if (duplicates.own.length > 0) inform(host);
  };
  peers.handle(tell, (theirs, host) => {
    duplicates.set(
      host,
      theirs.map(({ tenant, ip, endpointId }) => ({ tenant, ip, endpointId, host })),
    );
  });
  duplicates.onChange((changed) => {
    if (changed === peers.self) for (const host of store.hosts().keys()) inform(host);
  });
  peers.onHostLost((host) => {
    duplicates.set(host, []);
    informNewcomer(host);
  });
  store.watch((event) => event.kind === 'host' && informNewcomer(event.id));
}
