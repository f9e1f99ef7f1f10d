import { chownSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { type Namespace, ROOT, type Scope } from '../support/index.js';

const USER = 54321;
export const AS_NOBODY = ['setpriv', '--reuid=65534', '--regid=65534', '--clear-groups'];

/** Lets a user without any privilege run `verbway` in `namespaces`, although the checkout and Node may lie in root's home. */
export async function ordinaryUser(scope: Scope, namespaces: Namespace[]) {
  const home = scope.directory();
  chownSync(home, USER, USER);
  const [node, checkout] = [join(home, 'node'), join(home, 'checkout')];
  mkdirSync(checkout);
  const expose = 'touch "$2" && mount --bind "$1" "$2" && mount --rbind "$3" "$4"';
  await Promise.all(
    namespaces.map((where) => where.run(['sh', '-c', expose, 'sh', process.execPath, node, ROOT, checkout])),
  );
  const drop = [
    'setpriv',
    `--reuid=${USER}`,
    `--regid=${USER}`,
    '--clear-groups',
    '--bounding-set=-all',
    '--no-new-privs',
  ];
  return {
    uid: USER,
    drop,
    verbway: [node, join(checkout, 'dist/src/cli/main.js')],
    options: { cwd: home, env: { HOME: home, VERBWAY_RUN_DIR: join(home, 'run'), PATH: '/usr/bin:/bin' } },
  };
}
