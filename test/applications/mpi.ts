import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { built, type Scope, type Site, type SitePair, VERBWAY } from '../support/index.js';

const quoted = (argv: string[]) => argv.map((word) => `'${word.replaceAll("'", `'\\''`)}'`).join(' ');

/** What stands in for ssh: runs a shell command at a site, under `verbway run` and a host name of its own. */
function remoteShell(site: Site, name: string) {
  const memory = ['--memory', site.options.memory ?? 'staged', '--tenant', site.options.tenant ?? 'default'];
  const verbwayRun = ['env', `VERBWAY_RUN_DIR=${site.router.runDir}`, ...VERBWAY, 'run', ...memory, '--'];
  const named = ['unshare', '--uts', 'sh', '-c', `hostname ${name} && exec "$@"`, 'sh'];
  return `${site.address}) shift; exec ${quoted(site.namespace.command([...named, ...verbwayRun]))} sh -c "$*" ;;`;
}

/** Runs a job with some ranks at each site, and gives what they print. */
export function mpirun(scope: Scope, pair: SitePair, argv: string[], ranksPerSite: number, timeoutMs?: number) {
  const directory = scope.directory();
  const agent = join(directory, 'remote-shell');
  const cases = [remoteShell(pair.server, 'first'), remoteShell(pair.client, 'second')];
  writeFileSync(agent, `#!/bin/sh\ncase $1 in\n${cases.join('\n')}\nesac\n`, { mode: 0o755 });
  const launch = [
    ...['--allow-run-as-root', '--bind-to', 'none', '--mca', 'plm_rsh_agent', agent],
    ...[
      '--host',
      `${pair.server.address}:${ranksPerSite},${pair.client.address}:${ranksPerSite}`,
      '-n',
      String(2 * ranksPerSite),
    ],
  ];
  // mpirun sits at the server's address, and starts that site's ranks itself.
  return pair.server.start(['mpirun', ...launch, ...argv], { env: { TMPDIR: directory } }).succeeded(timeoutMs);
}

/** all-reduce.c, with two ranks at each site. */
export function allReduce(scope: Scope, pair: SitePair, transport: string[]) {
  return mpirun(scope, pair, [...transport, built('all-reduce')], 2);
}
