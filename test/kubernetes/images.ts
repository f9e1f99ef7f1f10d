/** Container images made from this machine's files, so that the test pulls nothing. */
import { createHash } from 'node:crypto';
import { createReadStream, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { STOCK_AID } from '../programs/stock-aid.js';
import { built, ROOT, run } from '../support/index.js';

export const TOOLS_IMAGE = 'localhost/rdma-tools:test';
export const VERBWAY_IMAGE = { repository: 'localhost/verbway', tag: 'test' };

const TOOLS = [
  ...['ibv_devinfo', 'ib_write_bw', 'rping'].map((name) => `/usr/bin/${name}`),
  STOCK_AID,
  built('policy-probe'),
];
const APPLETS = ['sh', 'sleep', 'kill', 'cat', 'env', 'grep'];

interface Image {
  name: string;
  /** Copied to the same path, with their shared libraries. */
  programs: string[];
  /** Paths in the project, copied to /opt/verbway. */
  project?: string[];
  links?: Record<string, string>;
  entrypoint?: string[];
  command: string[];
}

async function build(directory: string, file: string, image: Image) {
  const scratch = join(directory, `${file}.parts`);
  const root = join(scratch, 'root');
  for (const folder of ['bin', 'usr/local/bin', 'tmp']) mkdirSync(join(root, folder), { recursive: true });
  const libraries: string[] = (await run(['ldd', ...image.programs])).match(/\/\S+(?= \(0x)/g) ?? [];
  // In every ordinary image. The libraries that the agent mounts need the first two, and pthread_cancel the third.
  const libc = libraries.find((path) => path.endsWith('/libc.so.6')) ?? '';
  libraries.push(...['libpthread.so.0', 'libdl.so.2', 'libgcc_s.so.1'].map((name) => libc.replace('libc.so.6', name)));
  await run(['cp', '--parents', '-L', ...new Set([...image.programs, ...libraries, '/bin/busybox']), root]);
  for (const applet of APPLETS) symlinkSync('busybox', join(root, 'bin', applet));
  symlinkSync('/bin/busybox', join(root, 'usr/bin/env'));
  for (const [path, target] of Object.entries(image.links ?? {})) symlinkSync(target, join(root, path));

  const layer = join(scratch, 'layer.tar');
  await run(['tar', '-cf', layer, '--owner=0', '--group=0', '--mode=a+rX', '-C', root, '.']);
  if (image.project) {
    const skipped = ['--exclude=*.d.ts', '--exclude=*.map', '--exclude=*.d.mts', '--exclude=*.md'];
    const placed = ['--hard-dereference', '--transform=s,^,opt/verbway/,S', '-C', ROOT];
    await run(['tar', '-rf', layer, '--owner=0', '--group=0', ...skipped, ...placed, ...image.project]);
  }
  const digest = createHash('sha256');
  await pipeline(createReadStream(layer), digest);
  const config = {
    architecture: process.arch === 'x64' ? 'amd64' : process.arch,
    os: 'linux',
    config: { Env: ['PATH=/usr/local/bin:/usr/bin:/bin'], Entrypoint: image.entrypoint, Cmd: image.command },
    rootfs: { type: 'layers', diff_ids: [`sha256:${digest.digest('hex')}`] },
  };
  const manifest = [{ Config: 'config.json', RepoTags: [image.name], Layers: ['layer.tar'] }];
  writeFileSync(join(scratch, 'config.json'), JSON.stringify(config));
  writeFileSync(join(scratch, 'manifest.json'), JSON.stringify(manifest));
  await run(['tar', '-cf', join(directory, file), '-C', scratch, 'manifest.json', 'config.json', 'layer.tar']);
  rmSync(scratch, { recursive: true });
}

/** What `npm ci --omit=dev` installs, less the compiler, as in deploy/Containerfile. */
function runtimePackages() {
  const { packages } = JSON.parse(readFileSync(join(ROOT, 'package-lock.json'), 'utf8'));
  const isTopLevel = (path: string) => path.lastIndexOf('node_modules/') === 0;
  return Object.keys(packages).filter(
    (path) => isTopLevel(path) && !packages[path].dev && !packages[path].optional && !path.includes('typescript'),
  );
}

/** Writes `*.image.tar` archives to `directory`. */
export async function buildImages(directory: string) {
  const sources = ['package.json', 'agent', 'router', 'src', 'native/first-use.js'];
  const products = ['dist', 'build/complete', 'build/lib', 'build/addon'];
  await Promise.all([
    build(directory, 'tools.image.tar', { name: TOOLS_IMAGE, programs: TOOLS, command: ['sleep', '86400'] }),
    build(directory, 'verbway.image.tar', {
      name: `${VERBWAY_IMAGE.repository}:${VERBWAY_IMAGE.tag}`,
      programs: [process.execPath, join(ROOT, 'build/addon/verbway.node')],
      project: [...sources, ...products, ...runtimePackages()],
      links: {
        'usr/local/bin/verbway': '/opt/verbway/src/cli/verbway.js',
        ...(process.execPath !== '/bin/node' && { 'bin/node': process.execPath }),
      },
      entrypoint: ['verbway'],
      command: ['router'],
    }),
  ]);
}
