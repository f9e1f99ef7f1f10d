import { spawnSync } from 'node:child_process';
import { copyFileSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';

function tree(files: Record<string, string>) {
  const root = mkdtempSync(join(tmpdir(), 'verbway-layers-'));
  onTestFinished(() => rmSync(root, { recursive: true }));
  for (const top of ['agent', 'native', 'router', 'src']) mkdirSync(join(root, top));
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    writeFileSync(join(root, name), text);
  }
  return root;
}

const check = (files: Record<string, string>) =>
  spawnSync('node_modules/.bin/tsx', ['test/layers.ts', tree(files)], { encoding: 'utf8' });

describe('the linter', () => {
  it('passes imports that run one way', () => {
    const result = check({
      'router/b/b.ts': "import { a } from '../a/a.js';",
      'native/transport/x.c': '#include "x.h"\n#include "abi/y.h"\n#include <stdint.h>',
      'native/transport/x.h': '',
      'native/abi/y.h': '',
    });
    expect(result).toMatchObject({ status: 0, stderr: '' });
  });

  it.each([
    [
      'folders',
      'router/a/x.ts -> router/b/y.js',
      { 'router/a/x.ts': "import type { Y } from '../b/y.js';", 'router/b/z.ts': "await import('../a/w.js');" },
    ],
    [
      'folders',
      'router/a/b/y.ts -> router/a/z.js',
      { 'router/a/x.ts': "import './b/y.js';", 'router/a/b/y.ts': "import '../z.js';" },
    ],
    [
      'folders',
      'native/a/x.c -> native/b/y.h',
      { 'native/a/x.c': '#include "b/y.h"', 'native/b/y.h': '#include "a/z.h"', 'native/a/z.h': '' },
    ],
    [
      'includes',
      'native/a/y.cpp -> native/a/x.h',
      {
        'native/a/x.c': '#include "y.h"',
        'native/a/y.cpp': '#include "a/x.h"',
        'native/a/x.h': '',
        'native/a/y.h': '',
      },
    ],
    [
      'layer',
      'native/transport/x.c -> native/client/y.h',
      { 'native/transport/x.c': '#include "client/y.h"', 'native/client/y.h': '' },
    ],
    [
      'layer',
      'native/session/x.c -> native/verbs/y.h',
      { 'native/session/x.c': '#include "../verbs/y.h"', 'native/verbs/y.h': '' },
    ],
  ])('names a fault of %s: %s', (kind, use, files) => {
    const { status, stderr } = check(files);
    expect(status).toBe(1);
    expect(stderr).toContain(kind);
    expect(stderr).toContain(use);
  });

  it('refuses a circle of files that import only types', () => {
    const root = tree({
      'router/a.ts': "import type { B } from './b.js';\nexport type A = B[];\n",
      'router/b.ts': "import type { A } from './a.js';\nexport type B = { a: A };\n",
    });
    copyFileSync('biome.json', join(root, 'biome.json'));
    const biome = resolve('node_modules/.bin/biome');
    const { status, stderr } = spawnSync(biome, ['lint', '--vcs-enabled=false', '.'], { cwd: root, encoding: 'utf8' });
    expect(stderr).toContain('noImportCycles');
    expect(status).toBe(1);
  });
});
