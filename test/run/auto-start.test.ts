import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { runPair } from '../programs/pair.js';
import { eventually, Namespace, namespacePair, needs, type Site, VERBWAY } from '../support/index.js';
import { testScope } from '../support/vitest.js';
import { routersOf, stopRoutersLater } from './auto-started.js';
import { ordinaryUser } from './ordinary-user.js';

describe.runIf(needs('root', 'userns', 'setpriv', 'ib_write_bw'))('verbway run with no router', () => {
  it('serves a user with no capabilities and private IPC and PID namespaces, then leaves', async () => {
    const scope = testScope();
    const namespaces = await namespacePair(scope);
    const user = await ordinaryUser(scope, [...namespaces]);
    const runDir = user.options.env.VERBWAY_RUN_DIR;
    stopRoutersLater(scope, runDir);
    const run = [...user.drop, ...user.verbway, 'run', '--'];

    // Both find no router. They start it outside the PID namespaces below, which would take it with them.
    const holders = namespaces.map((where) => where.start([...run, 'sh', '-c', 'echo ready; cat'], user.options));
    await Promise.all(holders.map((holder) => holder.printed(/ready/, 90_000)));

    const isolated = ['unshare', '--ipc', '--pid', '--kill-child', '--mount-proc', ...run];
    const report = ['sh', '-c', 'id -u; grep CapEff /proc/self/status; echo process $$; exec "$@"', 'sh'];
    const [server, client] = namespaces.map((namespace) => {
      const start = (argv: string[]) => namespace.start([...isolated, ...report, ...argv], user.options);
      return { namespace, address: namespace.address, start } as Site;
    });
    const output = await runPair({ server, client }, ['ib_write_bw', '-n', '20']);
    expect(output.client).toMatch(new RegExp(`^${user.uid}\nCapEff:\t0+\nprocess 1\n`));
    expect(output.client).toMatch(/^ 65536\s+20 /m);

    await eventually(() => expect(routersOf(runDir)).toHaveLength(1));
    for (const holder of holders) holder.child.stdin?.end();
    await Promise.all(holders.map((holder) => holder.succeeded()));
    expect(holders.map((holder) => holder.output)).toEqual(['ready\n', 'ready\n']);
    await eventually(() => expect(routersOf(runDir)).toEqual([]));
  });

  it('starts the router again after a crash, for the command that is running', async () => {
    const scope = testScope();
    const env = { VERBWAY_RUN_DIR: join(scope.directory(), 'run') };
    stopRoutersLater(scope, env.VERBWAY_RUN_DIR);
    const script = 'echo "children [$(cat /proc/$$/task/*/children | wc -w)]"; read -r _; ibv_devinfo';
    const program = (await Namespace.create(scope)).start([...VERBWAY, 'run', 'sh', '-c', script], { env });
    // The one child is the shell's own, for the substitution.
    expect((await program.printed(/children \[(\d+)\]/))[1]).toBe('1');
    const [crashed] = routersOf(env.VERBWAY_RUN_DIR);
    process.kill(crashed, 'SIGKILL');
    const log = () => readFileSync(join(env.VERBWAY_RUN_DIR, 'router.log'), 'utf8');
    await eventually(() => expect(log().match(/router ready/g)).toHaveLength(2));
    program.write('\n');
    expect(await program.succeeded()).toMatch(/PORT_ACTIVE/);
  });

  it('shows why a router did not start', async () => {
    const scope = testScope();
    const env = {
      VERBWAY_RUN_DIR: join(scope.directory(), 'run'),
      VERBWAY_BACKEND: 'verbs',
      VERBWAY_DEVICE: 'absent0',
    };
    const program = await (await Namespace.create(scope)).start([...VERBWAY, 'run', 'true'], { env }).finished();
    expect(program).toMatchObject({ status: 1, stderr: expect.stringMatching(/did not start[\s\S]*--backend verbs/) });
  });
});
