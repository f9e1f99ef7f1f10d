import { DEVICES, startFabric } from '../../hardware/fabric.js';
import { resultRows, runPair } from '../../programs/pair.js';
import { Namespace, pairWith, Site, type SitePair } from '../../support/index.js';
import { pipeline } from '../baselines.js';
import { latency } from '../perftest.js';
import { MIB, probe, type Suite } from '../row.js';

const BYTES_PER_RUN = (DEVICES[0].startsWith('rxe') ? 256 : 65536) * MIB;

/** Runs programs on the host's device itself, with the GID that its router chose. */
class BareSite extends Site {
  constructor(
    site: Site,
    private readonly device: string,
  ) {
    super(site.router, Namespace.current(site.namespace.scope));
  }

  override get address() {
    return '127.0.0.1';
  }

  override start(argv: string[]) {
    const [, port, gidIndex] = this.router.log.match(/"number":(\d+),"gidIndex":(\d+)/) ?? [];
    return this.namespace.start([...argv, '-d', this.device.split(':')[0], '-i', port, '-x', gidIndex]);
  }
}

function writes(name: string, pair: SitePair, size: number) {
  const command = `ib_write_bw -s ${size} -n ${BYTES_PER_RUN / size} -t 16 -u 22 -N --report_gbits`.split(' ');
  return probe(`${name}, ib_write_bw, ${size === MIB ? '1 MiB' : `${size / 1024} KiB`}`, 'Gb/s', async () => {
    const [[, , , average]] = resultRows((await runPair(pair, command, 300_000)).client);
    return average;
  });
}

export default (async (scope) => {
  const fabric = await startFabric(scope, { soft: {} }, ['--link-security', 'none']);
  const bare = { server: new BareSite(fabric.server, DEVICES[0]), client: new BareSite(fabric.client, DEVICES[1]) };
  const [small, large] = [65536, MIB].map((size) => writes('directly on the device', bare, size));
  const oneDevice = { server: bare.server, client: bare.server };
  const { server: soft } = pairWith(fabric, { tenant: 'soft' });
  const oneHost = { server: soft, client: soft };
  const sends = (pair: SitePair) => latency(pair, 'ib_send_lat', 64, 2000).median;
  return [
    { probe: writes('one host', oneHost, MIB), baseline: writes('on one device', oneDevice, MIB) },
    { probe: writes('one host', oneHost, MIB), baseline: pipeline(1) },
    {
      probe: { ...sends(oneHost), name: 'one host, ib_send_lat, 64 B' },
      baseline: { ...sends(oneDevice), name: 'on one device' },
    },
    { probe: writes('NIC path', fabric, 65536), baseline: small },
    { probe: writes('NIC path', fabric, MIB), baseline: large },
    { probe: writes('RDMA links, not encrypted', pairWith(fabric, { tenant: 'soft' }), MIB), baseline: large },
  ];
}) satisfies Suite;
