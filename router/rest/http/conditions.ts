/** Conditional writes (RFC 9110, section 13). */
import type { FastifyRequest } from 'fastify';
import { VerbwayError } from '../../../src/common/errors.js';

export function etagOf(revision: string): string {
  return `"${revision}"`;
}

/** Quotes are optional, since a shell so easily eats them. */
function matches(header: string, revision: string | undefined): boolean {
  if (revision === undefined) return false;
  return header.split(',').some((tag) => ['*', revision, etagOf(revision)].includes(tag.trim()));
}

export function isConditional({ headers }: FastifyRequest): boolean {
  return headers['if-match'] !== undefined || headers['if-none-match'] !== undefined;
}

/** `revision` is undefined for something that does not exist. */
export function checkConditions({ headers }: FastifyRequest, what: string, revision: string | undefined): void {
  const { 'if-match': ifMatch, 'if-none-match': ifNoneMatch } = headers;
  if (ifMatch !== undefined && !matches(ifMatch, revision)) {
    const state = revision === undefined ? 'does not exist' : 'has changed since it was read: read it and try again';
    throw new VerbwayError('precondition-failed', `${what} ${state}`, { field: 'If-Match' });
  }
  if (ifNoneMatch !== undefined && matches(ifNoneMatch, revision)) {
    throw new VerbwayError('precondition-failed', `${what} already exists`, { field: 'If-None-Match' });
  }
}
