// Node needs minutes to load some two thousand modules in an emulated guest, and seconds to load the same code bundled.
import { readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { build, type Plugin } from 'esbuild';
import { ROOT } from '../support/paths.js';

const keepOwnUrls: Plugin = {
  name: 'keep-own-urls',
  setup: (bundler) =>
    bundler.onLoad({ filter: /\.[jt]s$/ }, async ({ path }) => {
      if (path.includes('/node_modules/')) return undefined;
      const url = JSON.stringify(pathToFileURL(path).href);
      return { contents: (await readFile(path, 'utf8')).replaceAll('import.meta.url', url), loader: 'ts' };
    }),
};

const outdir = join(ROOT, 'build/guest');
await rm(outdir, { recursive: true, force: true });
await build({
  entryPoints: { verbway: join(ROOT, 'dist/src/cli/main.js'), suite: join(ROOT, 'test/hardware/suite.ts') },
  outdir,
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  minifyWhitespace: true,
  // These find files beside their own.
  external: ['etcd3', '@grpc/*', '@kubernetes/*'],
  banner: { js: "import{createRequire as requireAt}from'node:module';const require=requireAt(import.meta.url);" },
  plugins: [keepOwnUrls],
  logLevel: 'error',
});
