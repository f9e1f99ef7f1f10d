/** Finds the host's rdma-core, and says where a container needs each file. */
import { dirname, join } from 'node:path';
import { VerbwayError } from '../../../src/common/errors.js';
import type { Mount } from '../../wiring/edits.js';
import { IMAGE_LIBRARY_DIRS } from '../../wiring/layout.js';
import { type DynamicSection, dynamicSectionOf } from './elf.js';
import type { HostTree } from './tree.js';

const HOST_DIRECTORIES = [
  ...IMAGE_LIBRARY_DIRS,
  ...IMAGE_LIBRARY_DIRS.map((path) => path.replace('/usr', '')),
  '/usr/lib',
];
const DRIVER_DIRECTORY = '/etc/libibverbs.d';
/** These must match the image's own loader. */
const PART_OF_GLIBC = /^(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|util))\.so\.\d+$/;

interface Library extends DynamicSection {
  /** Without links. */
  file: string;
  foundAs: string;
}

export interface Provider {
  name: string;
  driverFile: string;
  library: Library;
}

function readOnly(hostPath: string, containerPath: string): Mount {
  return { hostPath, containerPath, readOnly: true };
}

export class RdmaCore {
  readonly #tree: HostTree;
  readonly #warn: (message: string) => void;
  readonly providers: Provider[];

  constructor(tree: HostTree, warn: (message: string) => void) {
    this.#tree = tree;
    this.#warn = warn;
    const verbs = this.#find('libibverbs.so.1');
    if (!verbs)
      throw new VerbwayError('not-found', 'the host has no libibverbs.so.1: install libibverbs1 or libibverbs');
    this.providers = this.#findProviders(verbs);
  }

  /** Programs also link vendors' libraries, such as libmlx5, and those load only beside the libibverbs of their release. */
  sharedMounts(): Mount[] {
    const vendorLibraries = this.providers.flatMap(({ library: { soname } }) =>
      soname?.match(/\.so\.\d/) ? soname : [],
    );
    return this.#mountsWithDependencies(['libibverbs.so.1', 'librdmacm.so.1', ...vendorLibraries]);
  }

  providerMounts({ driverFile, library }: Provider): Mount[] {
    return [
      readOnly(this.#tree.resolve(driverFile) ?? driverFile, driverFile),
      readOnly(library.file, library.foundAs),
      ...this.#mountsWithDependencies(library.needed),
    ];
  }

  /** The image may be of either layout, so each library goes to both places. */
  #mountsWithDependencies(names: string[]): Mount[] {
    const mounts: Mount[] = [];
    const wanted = new Set(names);
    for (const name of wanted) {
      if (PART_OF_GLIBC.test(name)) continue;
      const library = this.#find(name);
      if (!library) this.#warn(`${name} is not installed on the host, so the image must have it`);
      for (const dependency of library?.needed ?? []) wanted.add(dependency);
      if (library) mounts.push(...IMAGE_LIBRARY_DIRS.map((directory) => readOnly(library.file, join(directory, name))));
    }
    return mounts;
  }

  #find(name: string, directories: string[] = HOST_DIRECTORIES): Library | undefined {
    for (const foundAs of directories.map((directory) => join(directory, name))) {
      const file = this.#tree.resolve(foundAs);
      const bytes = file && this.#tree.bytes(file);
      const section = bytes && dynamicSectionOf(bytes);
      if (file && section) return { ...section, file, foundAs };
    }
    return undefined;
  }

  /** As libibverbs does: a line "driver NAME" loads libNAME-rdmavNN.so, and "driver /PATH" loads /PATH-rdmavNN.so. */
  #findProviders(verbs: Library): Provider[] {
    const suffix = /-rdmav\d+\.so/.exec(this.#tree.bytes(verbs.file)?.toString('latin1') ?? '')?.[0];
    const directories = [join(dirname(verbs.foundAs), 'libibverbs'), ...HOST_DIRECTORIES];
    const providers: Provider[] = [];
    for (const driverFile of this.#tree.list(DRIVER_DIRECTORY).map((name) => join(DRIVER_DIRECTORY, name))) {
      for (const [, driver = ''] of (this.#tree.text(driverFile) ?? '').matchAll(/^[ \t]*driver[ \t]+(\S+)/gm)) {
        const library = driver.startsWith('/')
          ? this.#find(driver + suffix, ['/'])
          : this.#find(`lib${driver}${suffix}`, directories);
        if (library) providers.push({ name: driver.replace(/^\/(.*\/)?(lib)?/, ''), driverFile, library });
      }
    }
    return providers;
  }
}
