import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { Image } from '../cdi/image.js';
import { Podman } from '../cdi/podman.js';
import { runPair } from '../programs/pair.js';
import { routersOf, stopRoutersLater } from '../run/auto-started.js';
import {
  built,
  eventually,
  type Namespace,
  namespacePair,
  needs,
  type Program,
  ROOT,
  Router,
  run,
  type Site,
} from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';

const BUILD_TIMEOUT_MS = 900_000;

describe.runIf(needs('userns', 'npm', 'git', 'ccache', 'ibv_devinfo', 'ib_write_bw'))('an installed package', () => {
  const scope = suiteScope();
  let home: string;
  let prefix: string;
  let tarball: string;
  let namespaces: readonly Namespace[];
  let env: Record<string, string | undefined>;
  const installed = (path: string) => join(prefix, 'node_modules/verbway', path);
  const verbway = () => join(prefix, 'node_modules/.bin/verbway');

  beforeAll(async () => {
    home = scope.directory();
    prefix = join(home, 'my prefix');
    namespaces = await namespacePair(scope);
    // Both installs use one path and a cache of their own, so the second costs no compiler time.
    // The first is shortened by not optimising the engine.
    const quickly = join(home, 'quickly');
    writeFileSync(quickly, '#!/bin/sh\nexec ccache "$@" -O0 -g0\n', { mode: 0o755 });
    const compilerCache = { CMAKE_C_COMPILER_LAUNCHER: 'ccache', CMAKE_CXX_COMPILER_LAUNCHER: quickly };
    env = {
      ...compilerCache,
      npm_config_cache: join(home, 'npm'),
      CCACHE_DIR: join(home, 'ccache'),
      VERBWAY_RUN_DIR: join(home, 'run'),
    };
    stopRoutersLater(scope, join(home, 'run'));
    const packed = await run(['npm', 'pack', '--silent', '--pack-destination', home], { cwd: ROOT });
    tarball = join(home, packed.trim());

    // The prefix starts with the locked run-time dependencies and no others, so npm needs no registry.
    const { packages } = JSON.parse(readFileSync(join(ROOT, 'package-lock.json'), 'utf8'));
    const shipped = Object.keys(packages).filter(
      (path) => path.lastIndexOf('node_modules') === 0 && !packages[path].dev,
    );
    const present = [...shipped, 'node_modules/.bin'].filter((path) => existsSync(join(ROOT, path)));
    mkdirSync(prefix);
    await run(['cp', '-a', '--parents', ...present, prefix], { cwd: ROOT });
  });

  function uninstall() {
    for (const path of ['node_modules/verbway', 'node_modules/.bin/verbway', 'node_modules/.package-lock.json']) {
      rmSync(join(prefix, path), { recursive: true, force: true });
    }
  }

  async function install(source: string, variables: Record<string, string> = {}) {
    uninstall();
    const { dependencies } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
    writeFileSync(join(prefix, 'package.json'), JSON.stringify({ dependencies }));
    const npm = ['npm', 'install', '--offline', '--no-package-lock', '--no-audit', '--no-fund', source];
    await scope.start(npm, { cwd: prefix, env: { ...env, ...variables } }).succeeded(BUILD_TIMEOUT_MS);
  }

  async function expectMainJob() {
    const [server, client] = namespaces.map((namespace) => {
      const start = (argv: string[]) => namespace.start([verbway(), 'run', '--', ...argv], { env, cwd: home });
      return { namespace, address: namespace.address, start } as Site;
    });
    // As the first commands, these two share one build and one router.
    const listings = [server, client].map((site) => site.start(['sh', '-c', 'ibv_devinfo; echo listed; cat']));
    for (const listing of listings) {
      await listing.printed(/listed\n/, BUILD_TIMEOUT_MS);
      expect(listing.stdout).toMatch(/^hca_id:\tvway0[\s\S]*PORT_ACTIVE/);
    }
    expect((await runPair({ server, client }, ['ib_write_bw', '-n', '20'])).client).toMatch(/^ 65536\s+20 /m);
    for (const listing of listings) listing.child.stdin?.end();
    await Promise.all(listings.map((listing) => listing.succeeded()));
    await eventually(() => expect(routersOf(join(home, 'run'))).toEqual([]));
  }

  it('runs the main job from the tarball', { timeout: 2 * BUILD_TIMEOUT_MS }, async () => {
    await install(tarball, { npm_config_ignore_scripts: 'false' });
    expect(['test', 'build/complete'].map((path) => existsSync(installed(path)))).toEqual([false, true]);
    await expectMainJob();
  });

  it.runIf(needs('root', 'podman', 'runc', 'busybox'))(
    'is upgraded under running containers, and none notices',
    {
      timeout: 2 * BUILD_TIMEOUT_MS,
    },
    async () => {
      const scope = testScope();
      const router = await Router.start(scope, { installation: { command: [verbway()], prefix: [] } });
      const podman = await Podman.create(scope, router.namespace);
      await router.cli(['cdi', 'generate', '--output', `${podman.root}/run/cdi/verbway.json`]).succeeded();
      // The switch carries the traffic, so that it depends on the router.
      await router.api('PUT', '/v1/tenants/default', { direct: false });
      const image = new Image(scope, ['ibv_devinfo', built('checked-traffic')]);
      const start = (flags: string[], argv: string[]) =>
        podman.start(image, ['--device=verbway.dev/rdma=default', ...flags], [basename(argv[0]), ...argv.slice(1)]);
      const [server, client] = ['server', 'client'].map(
        (name) => ({ start: (argv) => start([`--name=${name}`], argv) }) as Site,
      );
      const traffic = await Traffic.start({ server, client });
      const versionOf = async (program: Program) => (await program.succeeded()).match(/fw_ver:\s+(\S+)/)?.[1];
      const versions = async () => [
        await versionOf(start([], ['ibv_devinfo'])),
        await versionOf(podman.call('exec', 'server', 'ibv_devinfo')),
        await versionOf(podman.call('exec', 'client', 'env', '-i', '/bin/ibv_devinfo')),
      ];
      const doctor = async () => (await router.cli(['doctor']).finished()).stdout;

      const newer = scope.directory();
      const change = `tar xf "$1"; sed -i 's/fw_ver = "1.0.0"/fw_ver = "1.0.1"/' package/native/verbs/query.c; tar czf new.tgz package`;
      await run(['sh', '-ec', change, 'sh', tarball], { cwd: newer });
      uninstall();
      expect(await versions()).toEqual(['1.0.0', '1.0.0', '1.0.0']);
      await install(join(newer, 'new.tgz'), { npm_config_ignore_scripts: 'false' });
      await traffic.advances();
      expect(await doctor()).toMatch(/WARN +container files: the package has changed/);

      await router.cli(['drain', '--timeout', '1m']).succeeded();
      await router.cli(['restart']).succeeded();
      await traffic.advances(10);
      expect(await versions()).toEqual(['1.0.1', '1.0.1', '1.0.1']);
      expect(await doctor()).toMatch(/^(ok .*\n)+$/);
      await traffic.finish();
      expect(traffic.requester.stderr + traffic.responder.stderr).not.toMatch(/verbway|error/i);
    },
  );

  it('builds on first use from a git URL, and names what the build lacks', {
    timeout: 2 * BUILD_TIMEOUT_MS,
  }, async () => {
    const commit = `tar xf "$1"; cd package; git init -q; git add -A
      git -c user.name=test -c user.email=test@localhost commit -qm test; git rev-parse HEAD`;
    const url = `git+file://${home}/package#${(await run(['sh', '-ec', commit, 'sh', tarball], { cwd: home })).trim()}`;
    // npm would also fetch every dependency into its clone, which it throws away. The second variable spares that.
    await install(url, { npm_config_ignore_scripts: 'true', _PACOTE_NO_PREPARE_: url });
    expect(existsSync(installed('build'))).toBe(false);

    const lacking = async (variables: Record<string, string>) =>
      (await scope.start([verbway(), '--version'], { env: { ...env, ...variables } }).finished()).stderr;
    expect(await lacking({ CXX: 'no-such-compiler' })).toMatch(
      /without a C\+\+20 compiler[\s\S]*install build-essential\n/,
    );
    expect(await lacking({ CC: 'cc -nostdinc' })).toMatch(/verbs\.h[\s\S]*install libibverbs-dev librdmacm-dev\n/);
    await expectMainJob();
  });
});
