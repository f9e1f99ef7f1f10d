/** How a certificate says which router holds it. A host id may be any text, so it is a URI and not a DNS name. */
import type { X509Certificate } from 'node:crypto';

const PREFIX = 'urn:verbway:router:';

/** The host id as one segment of a URI or of a path. */
export function escapeHostId(hostId: string): string {
  return encodeURIComponent(hostId)
    .replaceAll('%3A', ':')
    .replace(/^\.|'/g, (character) => `%${character.charCodeAt(0).toString(16).toUpperCase()}`);
}

export function routerUri(hostId: string): string {
  return PREFIX + escapeHostId(hostId);
}

/** Undefined unless it names exactly one router. */
export function routerNamedIn({ subjectAltName = '' }: X509Certificate): string | undefined {
  // Node escapes a comma within a name, so none can pass for two.
  const [name, ...others] = subjectAltName.split(', ').filter((entry) => entry.startsWith(`URI:${PREFIX}`));
  try {
    return name && others.length === 0 ? decodeURIComponent(name.slice(`URI:${PREFIX}`.length)) : undefined;
  } catch {
    return undefined;
  }
}
