import { chmodSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { needs, Router } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { AS_NOBODY } from './ordinary-user.js';

const PYTHON = '/usr/bin/python3';
const CONNECT = `import errno, socket, sys
print(errno.errorcode.get(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET).connect_ex(sys.argv[1]), 'connected'))`;
const connectAsNobody = (path: string) => [...AS_NOBODY, PYTHON, '-c', CONNECT, path];

describe.runIf(needs('root', 'setpriv', PYTHON))('another user of the host', () => {
  const scope = suiteScope();
  let router: Router;
  beforeAll(async () => {
    router = await Router.start(scope);
    await router.api('POST', '/v1/attachments', { endpoint: { tenant: 'blue', addresses: [] }, createTenant: true });
  });

  /** Tries each attachment by the name that the kernel shows to all. */
  function tryListedSockets() {
    const paths =
      readFileSync(`/proc/${router.namespace.pid}/net/unix`, 'utf8').match(/\/\S+\/socket(?=\.new$)/gm) ?? [];
    return Promise.all(paths.map((path) => router.namespace.run(connectAsNobody(path))));
  }

  it('cannot connect to an attachment', async () => {
    expect(await tryListedSockets()).toEqual(['EACCES\n']);
  });

  it('cannot connect to one that version 0.1 stored', async () => {
    await router.program.stop();
    chmodSync(join(router.runDir, 'attachments'), 0o711);
    await router.launch();
    expect(await tryListedSockets()).toEqual(['EACCES\n']);
  });

  it('can connect from inside `verbway run`', async () => {
    const program = router.start(router.namespace, connectAsNobody('/dev/verbway/socket'));
    expect(await program.succeeded()).toBe('connected\n');
  });
});
