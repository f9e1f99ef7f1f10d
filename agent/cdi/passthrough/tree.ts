/** A host's file system, which may be mounted somewhere other than /. All paths are that host's own. */
import { readdirSync, readFileSync, readlinkSync, statSync } from 'node:fs';
import { join } from 'node:path';

const MAX_LINKS = 40;

function attempt<Result>(action: () => Result): Result | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

export class HostTree {
  readonly #root: string;

  constructor(root: string) {
    this.#root = root;
  }

  /** Like realpath, but absolute links stay inside the tree. Undefined if there is no such file. */
  resolve(path: string): string | undefined {
    const pending = path.split('/');
    let resolved = '/';
    let links = 0;
    for (let name = pending.shift(); name !== undefined; name = pending.shift()) {
      const next = join(resolved, name);
      const target = next === '/' ? undefined : attempt(() => readlinkSync(join(this.#root, next)));
      if (target === undefined) {
        resolved = next;
      } else {
        if (++links > MAX_LINKS) return undefined;
        if (target.startsWith('/')) resolved = '/';
        pending.unshift(...target.split('/'));
      }
    }
    return attempt(() => statSync(join(this.#root, resolved))) && resolved;
  }

  list(directory: string): string[] {
    return this.#open(directory, (path) => readdirSync(path))?.sort() ?? [];
  }

  bytes(file: string): Buffer | undefined {
    return this.#open(file, (path) => readFileSync(path));
  }

  text(file: string): string | undefined {
    return this.bytes(file)?.toString().trim();
  }

  #open<Result>(path: string, read: (path: string) => Result): Result | undefined {
    const resolved = this.resolve(path);
    return resolved === undefined ? undefined : attempt(() => read(join(this.#root, resolved)));
  }
}
