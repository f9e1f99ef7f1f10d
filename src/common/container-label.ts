/**
 * The container's id, on an endpoint that a CDI hook has made. Such an endpoint may have an address that another has
 * too, and gets its cap back when the container starts again.
 */
export const CONTAINER_LABEL = 'verbway.dev/container';
export const CONTAINER_NAME_LABEL = 'verbway.dev/container-name';
