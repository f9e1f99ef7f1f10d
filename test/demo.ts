// perftest between two isolated endpoints, and a third tenant being refused.
import { gigabits, latencies } from './bench/perftest.js';
import { MIB } from './bench/row.js';
import { startPair } from './programs/pair.js';
import { oneHost, pairWith, withScope } from './support/index.js';

await withScope(async (scope) => {
  const sites = await oneHost(scope);
  const blue = pairWith(sites, { tenant: 'blue' });
  console.log(
    `One router and two network namespaces, ${blue.server.address} and ${blue.client.address}, in tenant "blue".\n`,
  );
  console.log(await blue.client.run(['ibv_devices']));
  console.log(`ib_write_bw, 1 MiB:  ${await gigabits(blue, `ib_write_bw -s ${MIB}`)} Gb/s`);
  console.log(`ib_send_lat, 64 B:   ${(await latencies(blue, 'ib_send_lat', 64, 50_000)).median} µs (median)\n`);

  console.log('Tenant "red" now learns the GID, QP number and key of a server in "blue", and tries to connect:\n');
  const { client } = await startPair({ server: blue.server, client: sites.client.with({ tenant: 'red' }) }, [
    'ib_write_bw',
  ]);
  await client.finished();
  if (client.status === 0) throw new Error('tenant "red" was not refused');
  console.log(client.stderr);
});
