/** Runs every file of cases/ on one cluster, in the order of their names. `-t NAME` chooses among them. */
import { basename } from 'node:path';
import { beforeAll, beforeEach, describe, onTestFailed } from 'vitest';
import { IMAGE_NEEDS } from '../image/builder.js';
import { needs, tool } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { type Cases, Installation } from './installation.js';

const files = import.meta.glob<Cases>('./cases/*.ts', { eager: true, import: 'default' });

describe.runIf(needs(...IMAGE_NEEDS, 'containerd', 'runc', '/bin/busybox', tool('kubernetes', 'bin/kubelet')))(
  'Kubernetes',
  () => {
    const scope = suiteScope();
    const shared = new Installation();
    // The first run builds the images from nothing.
    beforeAll(() => shared.start(scope), 1_800_000);
    beforeEach(() => onTestFailed(async () => console.error(await shared.cluster.describe())));
    for (const [file, declare] of Object.entries(files)) describe(basename(file, '.ts'), () => declare(shared));
  },
);
