import { existsSync, readFileSync, statfsSync } from 'node:fs';
import { describe, expect, it, vi } from 'vitest';
import { attach, connectedPair, RawDevice, type RawQp } from '../clients/raw-device.js';
import { eventually, needs, Router } from '../support/index.js';
import { testScope } from '../support/vitest.js';
import { footprint, residentBytes } from './siege.js';

const ENDPOINTS = 1000;
const QPS = 20_000;
const TENANTS = 10;
/** Each client is charged four, and a quarter of the limit is kept back. */
const OPEN_FILES = 6000;

const openFileLimit = Number(/Max open files\s+(\d+)/.exec(readFileSync('/proc/self/limits', 'utf8'))?.[1]);

function hasRoom(directory: string) {
  const space = existsSync(directory) ? statfsSync(directory) : undefined;
  return space !== undefined && space.bavail * space.bsize > 2 ** 30;
}

describe.runIf(needs('userns', ...(openFileLimit < OPEN_FILES ? [`ulimit -Hn ${OPEN_FILES}`] : [])))(
  'one router',
  () => {
    it('holds 1,000 endpoints and 20,000 connected QPs, at under 64 KiB a QP', { timeout: 300_000 }, async () => {
      const scope = testScope();
      // A thousand sysfs trees are slow to write and remove on a disk; a real run directory is in memory too.
      if (hasRoom('/dev/shm')) vi.stubEnv('TMPDIR', '/dev/shm');
      scope.defer(() => vi.unstubAllEnvs());
      const router = await Router.start(scope, { args: ['--log-level', 'warn'] });
      const before = { resident: residentBytes(router), ...footprint(router) };
      const devices: RawDevice[] = [];
      scope.defer(() => devices.map((device) => device.close()));

      const links: { writer: RawDevice; reader: RawDevice; qp: RawQp }[] = [];
      const populate = async (tenant: string) => {
        for (let pair = 0; pair < ENDPOINTS / TENANTS / 2; pair++) {
          const writer = await RawDevice.open(await attach(router, tenant, `10.0.${pair}.1`));
          const reader = await RawDevice.open(await attach(router, tenant, `10.0.${pair}.2`));
          devices.push(writer, reader);
          const qps: RawQp[] = [];
          while (qps.length < QPS / ENDPOINTS) qps.push((await connectedPair(writer, reader))[0]);
          links.push({ writer, reader, qp: qps[pair % qps.length] });
        }
      };
      await Promise.all(Array.from({ length: TENANTS }, (_, index) => populate(`tenant-${index}`)));

      const { used } = await router.api('GET', '/v1/tenants/tenant-0/usage');
      expect(used).toMatchObject({ clients: ENDPOINTS / TENANTS, qps: QPS / TENANTS });
      const bytesPerQp = (residentBytes(router) - before.resident) / QPS;
      expect(bytesPerQp).toBeLessThan(64 * 1024);

      for (const [index, { writer, reader, qp }] of links.entries()) {
        writer.memory.writeUInt32LE(index + 1);
        await writer.write(qp, reader, 4);
        expect(reader.memory.readUInt32LE()).toBe(index + 1);
      }

      for (const device of devices) device.close();
      await eventually(async () => (await router.api('GET', '/v1/drain')).clients === 0);
      expect(footprint(router).mappings).toBe(before.mappings);
      expect(router.log).not.toMatch(/"level":"(warn|error)"/);
    });
  },
);
