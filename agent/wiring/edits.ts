/** What a container needs, in terms that CDI, an OCI bundle and kubelet all have. */
import { AUDIT_LIBRARY, CONTAINER_ATTACHMENT_DIR, CONTAINER_LIBRARY_DIR, DEVICE_NODE } from './layout.js';

export interface Mount {
  hostPath: string;
  containerPath: string;
  readOnly: boolean;
}

export const CONTAINER_ENVIRONMENT: Readonly<Record<string, string>> = {
  LD_AUDIT: `${CONTAINER_LIBRARY_DIR}/${AUDIT_LIBRARY}`,
};

export function readOnly(hostPath: string, containerPath: string): Mount {
  return { hostPath, containerPath, readOnly: true };
}

export function directoryMounts(attachmentDir: string, libraryDir: string): Mount[] {
  return [readOnly(attachmentDir, CONTAINER_ATTACHMENT_DIR), readOnly(libraryDir, CONTAINER_LIBRARY_DIR)];
}

/** The attachment, the libraries and the device node. The rest is mounted in a way that depends on the runtime. */
export function deviceMounts(attachmentDir: string, libraryDir: string): Mount[] {
  return [
    ...directoryMounts(attachmentDir, libraryDir),
    // Programs only check that it is a character device. A node of its own would fail with a user namespace.
    { hostPath: '/dev/null', containerPath: DEVICE_NODE, readOnly: false },
  ];
}

export function bindOptions(mount: Mount): string[] {
  return mount.readOnly ? ['bind', 'ro', 'nosuid', 'nodev'] : ['bind'];
}
