import type { FastifyError, FastifyReply } from 'fastify';
import { VerbwayError } from '../../../src/common/errors.js';
import { LIMITS } from '../../../src/common/limits.js';
import { MAX_STATE_BYTES } from '../../../src/common/state-schemas.js';

/** Undefined for an error that is our fault rather than the caller's. */
export function explainError(error: unknown): VerbwayError | undefined {
  if (error instanceof VerbwayError) return error;
  const { statusCode = 500, message } = error as FastifyError;
  if (statusCode === 413) {
    const message = `a body may have at most ${LIMITS.requestBytes} bytes, and an import ${MAX_STATE_BYTES}`;
    return new VerbwayError('too-large', message);
  }
  if (statusCode === 415) {
    return new VerbwayError('unsupported-media-type', 'send JSON, with "Content-Type: application/json"');
  }
  return statusCode < 500 ? new VerbwayError('invalid', message) : undefined;
}

export function sendProblem(reply: FastifyReply, error: VerbwayError): void {
  const problem = error.toProblem();
  if (error.code === 'unauthenticated') void reply.header('www-authenticate', 'Bearer');
  void reply.code(problem.status).type('application/problem+json').send(JSON.stringify(problem));
}
