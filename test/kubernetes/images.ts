/** Container images made on this machine, so that the test pulls nothing. */
import { createHash } from 'node:crypto';
import { createReadStream, mkdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { buildVerbwayImage } from '../image/builder.js';
import { STOCK_AID } from '../programs/stock-aid.js';
import { built, run } from '../support/index.js';

export const TOOLS_IMAGE = 'localhost/rdma-tools:test';
const EXAMPLES_IMAGE = 'rdma-tools:latest';
export const VERBWAY_IMAGE = { repository: 'localhost/verbway', tag: 'test' };

const TOOLS = [
  ...['ibv_devinfo', 'ib_write_bw', 'rping'].map((name) => `/usr/bin/${name}`),
  STOCK_AID,
  built('policy-probe'),
];
const APPLETS = ['sh', 'sleep', 'kill', 'cat', 'env', 'grep'];

/** The pods' programs and their libraries, at the paths that they have here. */
async function buildToolsImage(archive: string) {
  const scratch = `${archive}.parts`;
  const root = join(scratch, 'root');
  for (const folder of ['bin', 'tmp']) mkdirSync(join(root, folder), { recursive: true });
  const libraries: string[] = (await run(['ldd', ...TOOLS])).match(/\/\S+(?= \(0x)/g) ?? [];
  // In every ordinary image. The libraries that the agent mounts need the first two, and pthread_cancel the third.
  const libc = libraries.find((path) => path.endsWith('/libc.so.6')) ?? '';
  libraries.push(...['libpthread.so.0', 'libdl.so.2', 'libgcc_s.so.1'].map((name) => libc.replace('libc.so.6', name)));
  await run(['cp', '--parents', '-L', ...new Set([...TOOLS, ...libraries, '/bin/busybox']), root]);
  for (const applet of APPLETS) symlinkSync('busybox', join(root, 'bin', applet));
  symlinkSync('/bin/busybox', join(root, 'usr/bin/env'));

  const layer = join(scratch, 'layer.tar');
  await run(['tar', '-cf', layer, '--owner=0', '--group=0', '--mode=a+rX', '-C', root, '.']);
  const digest = createHash('sha256');
  await pipeline(createReadStream(layer), digest);
  const config = {
    architecture: process.arch === 'x64' ? 'amd64' : process.arch,
    os: 'linux',
    config: { Env: ['PATH=/usr/local/bin:/usr/bin:/bin'], Cmd: ['sleep', '86400'] },
    rootfs: { type: 'layers', diff_ids: [`sha256:${digest.digest('hex')}`] },
  };
  const manifest = [{ Config: 'config.json', RepoTags: [TOOLS_IMAGE, EXAMPLES_IMAGE], Layers: ['layer.tar'] }];
  writeFileSync(join(scratch, 'config.json'), JSON.stringify(config));
  writeFileSync(join(scratch, 'manifest.json'), JSON.stringify(manifest));
  await run(['tar', '-cf', archive, '-C', scratch, 'manifest.json', 'config.json', 'layer.tar']);
  rmSync(scratch, { recursive: true });
}

/** Writes `*.image.tar` archives to `directory`. */
export async function buildImages(directory: string) {
  await buildToolsImage(join(directory, 'tools.image.tar'));
  await buildVerbwayImage(`${VERBWAY_IMAGE.repository}:${VERBWAY_IMAGE.tag}`, join(directory, 'verbway.image.tar'));
}
