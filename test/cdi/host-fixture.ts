import { execFileSync } from 'node:child_process';
import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

const TRIPLET = `${process.arch === 'arm64' ? 'aarch64' : 'x86_64'}-linux-gnu`;
export const LAYOUTS = { debian: `/usr/lib/${TRIPLET}`, redHat: '/usr/lib64' };

/** The driver that sysfs shows for each provider's device. rxe has none. */
export const DRIVERS = { mlx5: 'mlx5_core', bnxt_re: 'bnxt_en', ionic: 'ionic', efa: 'efa', irdma: 'ice', rxe: '' };

/** A host with one device for each provider, named dev0, dev1 and so on, and real ELF files for rdma-core. */
export class HostFixture {
  constructor(
    readonly root: string,
    readonly libraryDir: string,
  ) {
    this.link('/lib', 'usr/lib');
    this.link('/lib64', 'usr/lib64');
    this.library('libnl-3.so.200', []);
    this.library('libnl-route-3.so.200', ['libnl-3.so.200']);
    this.library('libibverbs.so.1', ['libnl-route-3.so.200']);
    this.library('librdmacm.so.1', ['libibverbs.so.1']);
    this.library('libfirmware.so.2', []);
    this.file('/dev/infiniband/rdma_cm', '');
    for (const [index, [provider, driver]] of Object.entries(DRIVERS).entries()) {
      this.device(`dev${index}`, index, driver);
      this.provider(provider);
    }
  }

  path(path: string) {
    mkdirSync(dirname(join(this.root, path)), { recursive: true });
    return join(this.root, path);
  }

  file(path: string, text: string) {
    writeFileSync(this.path(path), text);
  }

  link(path: string, target: string) {
    symlinkSync(target, this.path(path));
  }

  device(name: string, index: number, driver: string) {
    const home = `/sys/devices/card${index}`;
    this.file(`${home}/infiniband/${name}/node_desc`, driver ? 'host HCA-1\n' : 'rxe\n');
    this.link(`/sys/class/infiniband/${name}`, `../../devices/card${index}/infiniband/${name}`);
    if (driver) {
      this.file(`/sys/bus/pci/drivers/${driver}/uevent`, '');
      this.link(`${home}/driver`, `../../bus/pci/drivers/${driver}`);
      this.link(`${home}/infiniband/${name}/device`, '../..');
    }
    // Numbered unlike the device, as after a hot plug.
    this.file(`/sys/class/infiniband_verbs/uverbs${index + 10}/ibdev`, `${name}\n`);
    this.file(`/dev/infiniband/uverbs${index + 10}`, '');
  }

  private provider(name: string) {
    const plugin = `libibverbs/lib${name}-rdmav57.so`;
    this.file(`/etc/libibverbs.d/${name}.driver`, `# comment\ndriver ${name}\n`);
    if (['mlx5', 'efa'].includes(name)) {
      this.library(`lib${name}.so.1`, ['libibverbs.so.1']);
      this.link(`${this.libraryDir}/${plugin}`, `../lib${name}.so.1.2.3`);
    } else {
      this.compile(plugin, `lib${name}-rdmav57.so`, name === 'ionic' ? ['libfirmware.so.2'] : ['libibverbs.so.1']);
    }
  }

  /** The link is absolute, so it leads nowhere unless it is resolved inside the tree. */
  private library(soname: string, needed: string[]) {
    this.compile(`${soname}.2.3`, soname, needed);
    symlinkSync(`${this.libraryDir}/${soname}.2.3`, this.path(`${this.libraryDir}/${soname}`));
  }

  private compile(file: string, soname: string, needed: string[]) {
    const dependencies = needed.map((name) => this.path(`${this.libraryDir}/${name}.2.3`));
    const flags = ['-shared', `-Wl,-soname,${soname},--no-as-needed`, '-o', this.path(`${this.libraryDir}/${file}`)];
    execFileSync('cc', [...flags, ...dependencies, '-x', 'c', '-'], { input: 'char pattern[] = "lib%s-rdmav57.so";' });
  }
}
