/** The API group of our custom resources. */
export const GROUP = 'verbway.dev';
export const GROUP_VERSION = 'v1';
export const API_VERSION = `${GROUP}/${GROUP_VERSION}`;
