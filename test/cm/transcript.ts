import { join } from 'node:path';
import { built, ROOT } from '../support/index.js';

/**
 * What cm-script.c printed on Linux 6.12 and rdma-core 44, over Soft-RoCE. After a change to that program, record it again:
 *   test/hardware/rxe-vm -- sh -c 'ip addr add fd99::1/64 dev rdma0 nodad; sleep 1; build/bin/cm-script 192.0.2.1 fd99::1'
 */
export const KERNEL_TRANSCRIPT = join(ROOT, 'test/cm/kernel-transcript.txt');

export const replayTranscript = ([ipv4, ipv6]: string[]) => [built('cm-script'), ipv4, ipv6, KERNEL_TRANSCRIPT];
