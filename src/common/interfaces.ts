/** The endpoint label that names the container's interface for each address, in order, with `/` between them. */
export const INTERFACES_LABEL = 'verbway.dev/interfaces';
