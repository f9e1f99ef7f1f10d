// usage: npx tsx test/applications/record-walks.ts
// Records the kernel's answers again, after a change to a walk. It needs what `deploy/setup.sh hardware` installs.
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from '../support/paths.js';
import { asRecord, recordFile, WALKS, walkCommand } from './walks.js';

const SETTLE_MS = '60';

for (const walk of WALKS) {
  const inGuest = ['--', ...walkCommand(walk), SETTLE_MS];
  writeFileSync(recordFile(walk), asRecord(execFileSync(join(ROOT, 'test/hardware/rxe-vm'), inGuest).toString()));
}
