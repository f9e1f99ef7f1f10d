/** Peers outside Verbway: opens the kernel's rdma_cm when a tenant first needs it. */
import type { Logger } from 'pino';
import Type from 'typebox';
import { type Peers, peerMethod } from '../cluster/peers.js';
import type { Address } from '../cm/model.js';
import { loadAddon, type Watcher } from '../engine/addon.js';
import type { KernelCm } from '../engine/kernel-cm.js';
import type { OutsidePath } from '../engine/nic.js';
import { Refusal } from '../protocol/refusal.js';
import type { Registry } from '../registry/registry.js';
import type { Quotas } from '../sessions/quotas.js';
import type { RefusalLog } from '../sessions/refusal-log.js';
import type { Store } from '../store/store.js';
import { ipsOf } from './addressing.js';
import type { Exposures } from './exposures.js';
import { OutsideGateway } from './gateway.js';
import { ownPrefixLengths } from './host-port.js';
import type { NicPath } from './nic-path.js';
import { PublishedPorts } from './published.js';
import type { Rail } from './rail.js';

const hasAddress = peerMethod('nic.hasAddress', Type.Object({ ip: Type.String({ maxLength: 45 }) }), Type.Boolean());

export interface GatewayNeeds {
  registry: Pick<Registry, 'tenant' | 'tenants' | 'on'>;
  store: Pick<Store, 'hosts' | 'refresh'>;
  peers: Peers;
  quotas: Pick<Quotas, 'charge'>;
  refusals: Pick<RefusalLog, 'record'>;
  log: Logger;
}

/** Through a published port, a rule would be a way to another tenant's QPs. A router that does not answer may be that one. */
async function checkNotPublished({ registry, store, peers }: GatewayNeeds, { ip, port }: Address): Promise<void> {
  await store.refresh({ isOver: () => true });
  if (!registry.tenants.list().some(({ settings }) => settings.published.some(({ hostPort }) => hostPort === port)))
    return;
  const routers = [...store.hosts().values()].filter(({ backend }) => backend === 'verbs');
  const hosts = new Set([peers.self, ...routers.map(({ id }) => id)]);
  const answers = await Promise.all([...hosts].map((host) => peers.request(host, hasAddress, { ip })));
  if (!answers.includes(true)) return;
  const message = `${ip} port ${port} is a port that a Verbway host publishes; tenants reach each other as "peers"`;
  throw new Refusal('EHOSTUNREACH', 'published_port', message);
}

export function startGateway(
  needs: GatewayNeeds,
  path: NicPath,
  rail: Rail,
  exposures: Exposures,
): { gateway: OutsideGateway; close(): void } {
  const { registry, peers, quotas, refusals, log } = needs;
  let opened: KernelCm<OutsidePath> | undefined;
  let watcher: Watcher | undefined;
  let closed = false;
  const cm = (): KernelCm<OutsidePath> => {
    if (opened) return opened;
    const made = path.calls.openKernelCm();
    watcher = loadAddon().watch(made.fd, () => {
      for (const event of made.takeEvents()) gateway.takeEvent(event);
    });
    opened = made;
    return made;
  };
  const published = new PublishedPorts({
    cm,
    tenants: () => registry.tenants.list(),
    port: () => rail.working?.port,
    log,
  });
  const gateway: OutsideGateway = new OutsideGateway({
    cm,
    registry,
    port: () => path.port,
    marksOf: path.marksOf,
    findQp: (qpn) => path.findQp(qpn),
    expose: ({ qpn, tenant }) => exposures.add(qpn, () => quotas.charge(tenant, 'qps')),
    publicationOf: (listener) => published.find(listener),
    checkNotPublished: (target) => checkNotPublished(needs, target),
    noteFailure: ({ tenant, id }, refusal) =>
      refusals.record({ tenant, endpoint: id, command: 'cmConnection' }, refusal),
    log,
  });
  path.gateway = gateway;
  peers.handle(hasAddress, ({ ip }) => ownPrefixLengths().has(ip) || ipsOf(path.port.address).includes(ip));
  const review = (): void => void (closed || published.review());
  registry.on('tenant-changed', review).on('tenant-removed', review);
  rail.on('changed', review);
  return {
    gateway,
    close() {
      closed = true;
      published.close();
      watcher?.close();
    },
  };
}
