import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { built, eventually, needs, ROOT, Router, VERBWAY } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';

const INSTALLED = [join(ROOT, 'src/cli/verbway.js')];

describe.runIf(needs('userns', 'bash', 'valgrind', '/usr/bin/python3'))('verbway run, beside env', () => {
  const scope = suiteScope();
  let router: Router;
  beforeAll(async () => {
    router = await Router.start(scope);
  });
  const start = (argv: string[]) => router.namespace.start(argv, { env: { VERBWAY_RUN_DIR: router.runDir } });

  /** `"$@"` in the script stands for each of the two in turn. */
  async function expectAsEnv(script: string, verbway = INSTALLED, shell = ['bash', '-c', script, 'bash']) {
    const [plain, ours] = await Promise.all(
      [['env'], [...verbway, 'run', '--']].map((wrapper) => start([...shell, ...wrapper]).finished()),
    );
    expect(plain.output).not.toBe('');
    expect([ours.status, ours.stdout, ours.stderr]).toEqual([plain.status, plain.stdout, plain.stderr]);
    return ours.stdout;
  }

  it.concurrent('passes on every descriptor, and no other', async () => {
    // The kinds that Node opens for itself, in and around the numbers that it would take, and a jobserver with one token.
    const script = `import os, socket, subprocess, sys
gap = os.dup(0)
jobs = os.pipe(); os.write(jobs[1], b'+')
event = os.eventfd(5)
ends = [end.detach() for end in socket.socketpair()]
far = os.dup2(os.open('/etc/passwd', os.O_RDONLY), 300)
os.close(gap)
show = 'cd /proc/$$/fd; for n in *; do [ ! -e $n ] || echo $n $(readlink $n | tr -d 0-9) $(grep flags ../fdinfo/$n); done; head -c1 <&%d' % jobs[0]
subprocess.run(sys.argv[1:] + ['sh', '-c', show], pass_fds=[*jobs, event, *ends, far], check=True)`;
    expect(await expectAsEnv('', VERBWAY, ['/usr/bin/python3', '-c', script])).toMatch(/^300 \/etc\/passwd[\s\S]*\+$/m);
  });

  it.concurrent('is the command itself, with no child, so any signal reaches it', async () => {
    const script = `"$@" sh -c 'echo $$ $PPID "[$(cat /proc/$$/task/*/children | wc -w)]"' | sed "s/^[0-9]* $$ /child of the shell /"
      ulimit -c 0; "$@" sh -c 'kill -SEGV $$' 2>&1 & wait $! 2>/dev/null; echo $?`;
    expect(await expectAsEnv(script, VERBWAY)).toMatch(/^child of the shell .*\n139\n$/);
  });

  it.concurrent('keeps ignored signals, limits and the umask', async () => {
    const script = `ulimit -Sn 300; umask 027; trap '' HUP PIPE; "$@" grep -hE '^(Sig(Ign|Blk)|Umask|Max)' /proc/self/status /proc/self/limits`;
    expect(await expectAsEnv(script)).toMatch(/Max open files\s+300 /);
  });

  it.concurrent('keeps arguments and variables byte for byte', async () => {
    const script = `f() { echo function; }; export -f f; export NODE_OPTIONS=--no-such-option
      env odd.name=$'\\xff\\n' "$@" sh -c 'cat /proc/$$/environ /proc/$$/cmdline' $'\\xfe' '' -- | grep -avz '^LD_AUDIT=' | od -c`;
    await expectAsEnv(script);
  });

  it.concurrent('keeps the device for what the command leaves running, and no longer', async () => {
    const daemon = `exec 3<&0; (read -r _ <&3; ${built('loopback-write')}) & echo started`;
    // Node closes a child's input when that exits, so the shell stays.
    const program = start([
      'sh',
      '-c',
      '"$@"; echo returned; exec sleep 600',
      'sh',
      ...VERBWAY,
      'run',
      '--tenant=daemon',
      'sh',
      '-c',
      daemon,
    ]);
    await program.printed(/returned/);
    // A router that had been told of the end would have acted on it before this.
    await router.start(router.namespace, ['true']).succeeded();
    program.write('\n');
    await program.printed(/copied the bytes/);
    await eventually(async () => expect(await router.api('GET', '/v1/endpoints?tenant=daemon')).toEqual([]));
    await program.stop();
  });

  it.concurrent.each([[[]], [['--no-mounts']]])('leaves a clean program clean under valgrind %j', async (flags) => {
    const program = router.start(router.namespace, ['valgrind', '-q', '--error-exitcode=9', built('loopback-write')], {
      flags,
    });
    expect(await program.finished()).toMatchObject({ status: 0, stdout: 'vway0 copied the bytes\n', stderr: '' });
  });
});
