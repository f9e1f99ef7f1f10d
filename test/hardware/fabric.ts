import { existsSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import {
  certificatesOf,
  Etcd,
  eventually,
  makeCertificates,
  Namespace,
  namespacePair,
  ResidentSite,
  Router,
  run,
  type Scope,
} from '../support/index.js';

export const DEVICES = (process.env.VERBWAY_TEST_DEVICES ?? '').split(',');

export const ON_NIC = { dataPath: 'nic' };

async function freePorts(count: number) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, '127.0.0.1'));
  await Promise.all(servers.map((server) => new Promise((resolve) => server.once('listening', resolve))));
  const ports = servers.map((server) => String((server.address() as AddressInfo).port));
  await Promise.all(servers.map((server) => new Promise((resolve) => server.close(resolve))));
  return ports;
}

/**
 * A router on each device, and a container for each router. The routers stay in this network namespace, where the
 * devices' GIDs are, and talk over loopback. The containers have namespaces of their own. Tenant `default` is on
 * the NIC path.
 */
export async function startFabric(scope: Scope, tenants: Record<string, object> = {}, flags: string[] = []) {
  if (DEVICES.length !== 2) throw new Error('VERBWAY_TEST_DEVICES must name two devices, such as mlx5_0,mlx5_1');
  if (process.getuid?.() !== 0) throw new Error('the tests on real devices need root');
  const [etcdPort, ...ports] = await freePorts(5);
  const etcd = new Etcd(scope, `http://127.0.0.1:${etcdPort}`);
  const [tlsDir, namespaces] = await Promise.all([
    makeCertificates(scope, 'host-0', 'host-1'),
    namespacePair(scope),
    etcd.launch(),
  ]);
  const routers = await Promise.all(
    DEVICES.map((device, index) => {
      const args = [
        ...['--backend', 'verbs', '--device', device, '--host-id', `host-${index}`],
        ...[
          '--store',
          'etcd',
          '--etcd',
          etcd.url,
          '--tls-dir',
          certificatesOf(tlsDir, `host-${index}`),
          '--lease-seconds',
          '120',
        ],
        ...['--advertise', '127.0.0.1', '--peer-port', ports[2 * index], '--link-port', ports[2 * index + 1]],
        ...flags,
      ];
      return Router.start(scope, { namespace: Namespace.current(scope), args });
    }),
  );
  for (const [name, spec] of Object.entries({ ...tenants, default: ON_NIC })) {
    await routers[0].api('PUT', `/v1/tenants/${name}`, spec);
  }
  await eventually(async () => (await routers[1].api('GET', '/v1/tenants/default')).dataPath === 'nic');
  const [server, client] = await Promise.all(
    namespaces.map(async (namespace, index) => {
      await namespace.run(['mount', '-t', 'tmpfs', 'tmpfs', '/dev/infiniband']);
      return ResidentSite.create(routers[index], namespace, Object.keys(tenants));
    }),
  );
  return { routers, server, client };
}

export type Fabric = Awaited<ReturnType<typeof startFabric>>;

/** Packets that the device has received, by its own counter. */
export function packetsReceived(device: string) {
  const [name, port = '1'] = device.split(':');
  const counter = ['hw_counters/rcvd_pkts', 'counters/port_rcv_packets']
    .map((file) => `/sys/class/infiniband/${name}/ports/${port}/${file}`)
    .find((file) => existsSync(file));
  if (!counter) throw new Error(`${device} has no counter of packets`);
  return Number(readFileSync(counter, 'utf8'));
}

function linksOf({ program: { pid } }: Router) {
  const files = readdirSync(`/proc/${pid}/fd`).map((fd) => readlinkSync(`/proc/${pid}/fd/${fd}`));
  return files.filter((file) => file.includes('verbway-own-qp')).length;
}

/** How many objects of each kind the kernel holds on a router's device, beside one of each for each of its links. */
export async function realObjects(router: Router, device: string) {
  const [{ pd, cq, qp, mr, srq }] = JSON.parse(await run(['rdma', '-j', 'resource', 'show', device.split(':')[0]]));
  const links = linksOf(router);
  return { pd: pd - links, cq: cq - links, qp: qp - links, mr: mr - links, srq };
}

/** In the guest: takes the second device's port down, until the returned function is called. */
export async function takeDeviceDown() {
  await run(['ip', 'link', 'set', 'rdma1', 'down']);
  return async () => {
    await run(['ip', 'link', 'set', 'rdma1', 'up']);
    // It went with the interface; see rxe-vm.
    await run(['ip', 'route', 'replace', '192.0.2.1', 'dev', 'rdma1', 'table', '11']);
  };
}
