/** The router and the container libraries as `native/build.js --sanitized` builds them: optimised, under ASan and UBSan. */
import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from './paths.js';
import type { Installation } from './router.js';
import type { Scope } from './scope.js';

export const SANITIZED_BUILD = join(ROOT, 'build/sanitized');

/** Node and the test programs are not built with ASan, so its runtime must be preloaded. */
function runtimeLibrary() {
  const listing = execFileSync('ldd', [join(SANITIZED_BUILD, 'lib/libibverbs.so.1')], { encoding: 'utf8' });
  const [path] = listing.match(/\/\S+\/libasan\.so\S*/) ?? [];
  if (!path) throw new Error(`${SANITIZED_BUILD} is not built with GCC's ASan`);
  return path;
}

/** A package whose native parts are the sanitized ones. A report from any process fails `scope.close()`. */
export function sanitizedInstallation(scope: Scope): Installation {
  const root = scope.directory();
  // A copy, because the code looks for the native parts beside its own real path.
  cpSync(join(ROOT, 'dist'), join(root, 'dist'), { recursive: true });
  mkdirSync(join(root, 'build'));
  for (const part of ['package.json', 'node_modules', 'agent', 'router', 'build/bin']) {
    symlinkSync(join(ROOT, part), join(root, part));
  }
  for (const part of ['addon', 'lib']) symlinkSync(join(SANITIZED_BUILD, part), join(root, 'build', part));

  const reports = scope.directory();
  scope.defer(() => {
    const texts = readdirSync(reports).map((file) => readFileSync(join(reports, file), 'utf8'));
    if (texts.length > 0) throw new Error(`a sanitizer reported:\n${texts.join('\n')}`);
  });
  const log = `log_path=${join(reports, 'report')}`;
  return {
    command: [process.execPath, join(root, 'dist/src/cli/main.js')],
    // Older sanitizer runtimes cannot start under the address randomisation of newer kernels.
    prefix: [
      ...['setarch', '-R', 'env', `LD_PRELOAD=${runtimeLibrary()}`],
      // GCC's UBSan writes to the standard error only. Its abort makes ASan put the stack in the log.
      ...[`ASAN_OPTIONS=${log}:detect_leaks=0:handle_abort=1`, `UBSAN_OPTIONS=${log}:abort_on_error=1`],
    ],
  };
}
