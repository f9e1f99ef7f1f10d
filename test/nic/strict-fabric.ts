/** Devices of the strict test provider (strict/), and routers that use them. */
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { built, oneHost, ResidentSite, ROOT, type RouterOptions, run, type Scope } from '../support/index.js';

export const PROFILES = ['mlx5', 'bnxt_re', 'irdma', 'infiniband'] as const;
export type Profile = (typeof PROFILES)[number] | 'scattering';

const ANY_SIZE = 2 ** 32 - 1;

export class StrictFabric {
  private added = 0;

  private constructor(private readonly folder: string) {}

  static async create(scope: Scope) {
    // The fabric is a large sparse file, which must not be written back to a disk.
    const fabric = new StrictFabric(mkdtempSync('/dev/shm/vw-'));
    scope.defer(() => rmSync(fabric.folder, { recursive: true, force: true }));
    await fabric.act('create');
    return fabric;
  }

  /** By default all devices are on one subnet. */
  async add(name: string, profile: Profile = 'mlx5', addresses?: string[], place = { node: 0, cpus: '0-1023' }) {
    const number = ++this.added;
    const usual = [`fe80::${number}`, ...(profile === 'infiniband' ? [] : [`192.0.2.${number}`])];
    const gids = (addresses ?? usual).map((address) => (address.includes(':') ? address : `::ffff:${address}`));
    mkdirSync(join(this.folder, name, 'device'), { recursive: true });
    writeFileSync(join(this.folder, name, 'device/numa_node'), `${place.node}\n`);
    writeFileSync(join(this.folder, name, 'device/local_cpulist'), `${place.cpus}\n`);
    await this.act('add', name, profile, ...gids);
  }

  /** For a router that sees these devices, and uses them all. */
  router(devices: string[], ...args: string[]): RouterOptions {
    return {
      env: {
        LD_LIBRARY_PATH: join(ROOT, 'build/strict-device'),
        STRICT_FABRIC: this.folder,
        STRICT_DEVICES: devices.join(),
      },
      args: ['--backend', 'verbs', ...devices.flatMap((device) => ['--device', device]), ...args],
    };
  }

  /** The verbs of strict/control.c. */
  act(...words: (string | number)[]) {
    return run([built('strict-fabric'), this.folder, ...words.map(String)]);
  }

  /** Silently drops the device's packets of this size and more, until the returned function is called. */
  async drop(name: string, bytes = 0) {
    await this.act('drop-from', name, bytes);
    return () => this.act('drop-from', name, ANY_SIZE);
  }

  /** Its counters, and the marks of the last packet that it received. */
  async show(name: string): Promise<Record<string, number>> {
    return JSON.parse(await this.act('show', name));
  }
}

/** One router on the device `nic0`, and two containers. Tenants `default` and `bystander` have `dataPath: nic`. */
export async function strictHost(scope: Scope, profile: Profile, { args = [], ...options }: RouterOptions = {}) {
  const fabric = await StrictFabric.create(scope);
  await fabric.add('nic0', profile, undefined, { node: 1, cpus: '0-1023' });
  const { router, ...sites } = await oneHost(scope, { ...options, ...fabric.router(['nic0'], ...args) });
  for (const name of ['default', 'bystander']) await router.api('PUT', `/v1/tenants/${name}`, { dataPath: 'nic' });
  const [server, client] = await Promise.all(
    [sites.server, sites.client].map(({ namespace }) => ResidentSite.create(router, namespace)),
  );
  return { fabric, router, server, client };
}
