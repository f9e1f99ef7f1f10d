/** Leaves a small native process behind that looks after an attachment: see native/launcher/watch.c. */
import { installedProgram } from '../../src/common/installed.js';
import { FOLLOWS_LABEL } from '../../src/common/interfaces.js';
import { apiSocketPath } from '../../src/common/paths.js';
import type { AttachmentView } from '../../src/common/schemas.js';
import { runHelper } from './helper.js';
import type { Network } from './network.js';

export interface Watch {
  /** Without a process, it lasts as long as the attachment. */
  pid?: number;
  /** As it was when the attachment was bound. */
  network: Network;
  /** Starts a router when there is none. It gets our environment. */
  routerScript?: string | undefined;
}

export function watchAttachment(runDir: string, attachment: AttachmentView, watch: Watch): void {
  const { pid = '', network, routerScript } = watch;
  const followed = attachment.endpoint?.labels[FOLLOWS_LABEL] ? network.source : undefined;
  if (!attachment.held && !followed) return;
  runHelper(
    'watch',
    [
      ...[runDir, attachment.directory, String(pid), process.execPath],
      ...[attachment.held ? apiSocketPath(runDir) : '', routerScript ?? ''],
      ...[followed?.path ?? '', followed?.digest ?? '', installedProgram(runDir, 'reportAddresses')],
    ],
    routerScript ? process.env : {},
  );
}
