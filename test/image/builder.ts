/** Builds the real Containerfile without a registry. Bases and layers are kept between runs, beside the tools. */
import { copyFileSync, mkdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Program, ROOT, run, tool } from '../support/index.js';

const PATIENCE_MS = 1_200_000;
const HOME = tool('images');
const NODE = tool('node-24');
/** Change the tag with the way that it is made. */
const DEBIAN = 'localhost/debian:trixie-1';
const DEBIAN_WITH_NODE = 'localhost/node:24-trixie-1';
/** What the "slim" images leave out too. */
const UNWANTED = ['usr/share/doc', 'usr/share/man', 'usr/share/locale', 'var/cache/apt', 'var/lib/apt/lists'];

export const IMAGE_NEEDS = ['root', 'podman', 'debootstrap', join(NODE, 'bin/node')];

/** In a mount namespace of its own, so that no mount outlives it. */
const isolated = (argv: string[]) => new Program(['unshare', '--mount', ...argv]).succeeded(PATIENCE_MS);

function podman(...args: string[]) {
  const places = ['root', 'runroot', 'tmpdir', 'network-config-dir'].map((name) => `--${name}=${join(HOME, name)}`);
  const settings = ['--storage-driver=overlay', '--cgroup-manager=cgroupfs', '--events-backend=none', '--runtime=runc'];
  return isolated(['podman', ...places, ...settings, ...args]);
}

function build(tag: string, context: string, ...flags: string[]) {
  const offline = ['--pull=never', '--isolation=chroot', '--network=host'];
  const limits = ['--ulimit=nofile=1024:1024', '--ulimit=nproc=4096:4096'];
  return podman('build', '--layers', '--format=docker', ...offline, ...limits, `--tag=${tag}`, ...flags, context);
}

/** Makes an image from the files that `fill` puts in an empty directory, unless it is there. */
async function once(image: string, fill: (directory: string) => Promise<unknown>) {
  if ((await podman('images', '--format={{.Repository}}:{{.Tag}}')).split('\n').includes(image)) return;
  const directory = join(HOME, 'scratch');
  rmSync(directory, { recursive: true, force: true });
  mkdirSync(directory, { recursive: true });
  await fill(directory);
  rmSync(directory, { recursive: true });
}

/** Stands in for debian:trixie-slim. Its apt reaches Debian as this machine's does. */
function makeDebian() {
  return once(DEBIAN, async (directory) => {
    const root = join(directory, 'root');
    await isolated(['debootstrap', '--variant=minbase', 'trixie', root]);
    const settings = (await run(['apt-config', 'dump'])).match(/^Acquire::(Check-|https?::).*$/gm) ?? [];
    const lean = ['Acquire::Languages "none";', 'DPkg::Options:: "--force-unsafe-io";', 'Dir::Cache::pkgcache "";'];
    const tidy = ['Dir::Cache::srcpkgcache "";', 'DPkg::Post-Invoke { "rm -f /var/cache/apt/archives/*.deb"; };'];
    writeFileSync(join(root, 'etc/apt/apt.conf.d/image'), `${[...settings, ...lean, ...tidy].join('\n')}\n`);
    writeFileSync(join(root, 'usr/sbin/policy-rc.d'), '#!/bin/sh\nexit 101\n', { mode: 0o755 });
    const excluded = UNWANTED.map((path) => `--exclude=./${path}/*`);
    await run(['tar', '-cf', join(directory, 'root.tar'), ...excluded, '-C', root, '.']);
    const path = 'PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';
    await podman('import', `--change=ENV ${path}`, join(directory, 'root.tar'), DEBIAN);
  });
}

/** Stands in for node:24-trixie-slim. Its npm reaches the registry as this machine's does. */
async function makeNode() {
  await makeDebian();
  await once(DEBIAN_WITH_NODE, async (directory) => {
    await run(['cp', '-a', NODE, join(directory, 'node')]);
    await run(['sh', '-ec', 'cd "$0"; rm -rf conda-meta man share lib/*.a', join(directory, 'node')]);
    // Node's own builds keep them there.
    for (const name of ['openssl', 'uv', 'uv.h']) symlinkSync(`../${name}`, join(directory, 'node/include/node', name));
    const authorities = process.env.NODE_EXTRA_CA_CERTS;
    if (authorities) copyFileSync(authorities, join(directory, 'node/authorities.crt'));
    const lines = [
      `FROM ${DEBIAN}`,
      'COPY node /opt/node',
      'RUN ln -s /opt/node/bin/node /opt/node/bin/npm /usr/local/bin/',
      `ENV npm_config_registry=${(await run(['npm', 'config', 'get', 'registry'])).trim()}`,
      ...(authorities ? ['ENV NODE_EXTRA_CA_CERTS=/opt/node/authorities.crt'] : []),
    ];
    writeFileSync(join(directory, 'Containerfile'), lines.join('\n'));
    await build(DEBIAN_WITH_NODE, directory);
  });
}

async function save(image: string, archive: string) {
  await podman('save', '--quiet', '--format=docker-archive', `--output=${archive}`, image);
  await podman('image', 'prune', '--force', '--filter=until=168h');
}

/** Writes the image of deploy/Containerfile. */
export async function buildVerbwayImage(image: string, archive: string) {
  await makeNode();
  await build(image, ROOT, `--file=${join(ROOT, 'deploy/Containerfile')}`, `--build-arg=BASE=${DEBIAN_WITH_NODE}`);
  await save(image, archive);
}
