import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { needs, ROOT } from '../support/index.js';
import { testScope } from '../support/vitest.js';

it.runIf(needs('systemd-analyze'))('ships a unit that systemd accepts', async () => {
  const scope = testScope();
  const unit = join(scope.directory(), 'verbway.service');
  const text = readFileSync(join(ROOT, 'deploy/verbway.service'), 'utf8');
  // systemd also checks that the command exists.
  writeFileSync(unit, text.replace(/^(Exec\w+)=verbway /gm, `$1="${ROOT}/src/cli/verbway.js" `));
  const program = await scope.start(['systemd-analyze', 'verify', '--man=no', unit]).finished();
  expect(program.status).toBe(0);
  expect(program.output).not.toContain('verbway.service');
});
