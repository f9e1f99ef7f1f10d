/**
 * Fails on a circle among the folders of the product, or among its C and C++ files, and on an include that goes up a
 * layer. Biome's noImportCycles holds the TypeScript files. Usage: tsx test/layers.ts [ROOT]
 */
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join, parse } from 'node:path';

type Use = readonly [user: string, used: string];

const NATIVE = /\.(c|cpp|h)$/;
/** A folder under native/, and the others that it may not include. */
const FORBIDDEN: Record<string, RegExp> = {
  'native/abi/': /^native\/(?!abi\/)/,
  'native/transport/': /^native\/(?!abi\/|transport\/)/,
  'native/session/': /^native\/(verbs|cm)\//,
};

/** Includes of system and generated headers lead nowhere in the tree, and are left out. */
function usesOf(file: string): Use[] {
  const named = (pattern: RegExp): string[] =>
    [...readFileSync(file, 'utf8').matchAll(pattern)].map((match) => match[1] as string);
  if (NATIVE.test(file)) {
    return named(/^\s*#\s*include\s*["<](.+?)[">]/gm).flatMap((name): Use[] => {
      const header = [join(dirname(file), name), join('native', name)].find(
        (path) => NATIVE.test(path) && existsSync(path),
      );
      return header ? [[file, header]] : [];
    });
  }
  if (!/\.[jt]s$/.test(file)) return [];
  return named(/\b(?:from |import |import\()'(\.\.?\/[^']+)'/g).map((name) => [file, join(dirname(file), name)]);
}

/** The uses that close a circle among the groups of files. */
function circles(uses: Use[], groupOf: (file: string) => string): Use[] {
  const between = uses.filter(([user, used]) => groupOf(user) !== groupOf(used));
  const input = between.map((use) => use.map(groupOf).join(' ')).join('\n');
  const { status, stderr, error } = spawnSync('tsort', { input, encoding: 'utf8' });
  if (status === 0) return [];
  const members = new Set(stderr?.match(/(?<=^tsort: )\S+$/gm));
  if (members.size === 0) throw error ?? new Error(stderr);
  return between.filter((use) => use.every((file) => members.has(groupOf(file))));
}

function report(fault: string, uses: Use[]): void {
  if (uses.length === 0) return;
  console.error(`${fault}:\n${uses.map(([user, used]) => `  ${user} -> ${used}`).join('\n')}`);
  process.exitCode = 1;
}

process.chdir(process.argv[2] ?? '.');
const uses = ['agent', 'native', 'router', 'src']
  .flatMap((top) => readdirSync(top, { recursive: true, encoding: 'utf8' }).map((name) => join(top, name)))
  .flatMap(usesOf);

const includes = uses.filter(([user]) => NATIVE.test(user));
report(
  'A circle of includes (x.c and x.h count as one)',
  circles(includes, (file) => join(dirname(file), parse(file).name)),
);
report(
  'An include from a layer that this one may not use',
  includes.filter(([user, used]) =>
    Object.entries(FORBIDDEN).some(([folder, others]) => user.startsWith(folder) && others.test(used)),
  ),
);
// At each depth a folder stands for all that lies below it. src/ only groups its two.
const deepest = Math.max(2, ...uses.flat().map((file) => dirname(file).split('/').length));
for (let depth = 2; depth <= deepest && !process.exitCode; depth++) {
  report(
    'A circle of folders',
    circles(uses, (file) => dirname(file).split('/').slice(0, depth).join('/')),
  );
}
