import { hasCode } from '../common/errors.js';
import type { Reply, RestClient } from '../common/rest-client.js';

const MAX_ATTEMPTS = 20;

export async function readIfPresent<Body>(client: RestClient, path: string): Promise<Reply<Body> | undefined> {
  try {
    return await client.send<Body>('GET', path);
  } catch (error) {
    if (hasCode(error, 'not-found')) return undefined;
    throw error;
  }
}

/** Reads a resource, and sends the merge patch that `change` makes. Starts again if another change came in between. */
export async function edit<Body>(
  client: RestClient,
  path: string,
  change: (present: Body | undefined) => unknown,
): Promise<Reply<Body>> {
  for (let attempt = 1; ; attempt++) {
    const present = await readIfPresent<Body>(client, path);
    const condition: Record<string, string> = present?.etag ? { 'if-match': present.etag } : { 'if-none-match': '*' };
    try {
      return await client.send<Body>('PATCH', path, change(present?.body), condition);
    } catch (error) {
      if (!hasCode(error, 'precondition-failed') || attempt === MAX_ATTEMPTS) throw error;
    }
  }
}
