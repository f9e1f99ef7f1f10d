import { CONTAINER_LABEL, CONTAINER_NAME_LABEL } from './container-label.js';
import type { EndpointView } from './schemas.js';

const SHORT_ID_LENGTH = 12;

/** What people call an endpoint's user: NAMESPACE/POD, or its container's name, or else that container's short id. */
export function workloadOf({ pod, labels }: Pick<EndpointView, 'pod' | 'labels'>): string | undefined {
  if (pod) return `${pod.namespace}/${pod.name}`;
  return labels[CONTAINER_NAME_LABEL] ?? labels[CONTAINER_LABEL]?.slice(0, SHORT_ID_LENGTH);
}
