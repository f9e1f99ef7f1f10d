/** Every error that a REST caller can get. docs/rest.md lists them, and a test keeps the two in step. */
export const ERROR_CATALOGUE = {
  invalid: { status: 400, title: 'Invalid input' },
  unauthenticated: { status: 401, title: 'A valid bearer token is needed' },
  forbidden: { status: 403, title: 'Not allowed for this token' },
  'not-found': { status: 404, title: 'Not found' },
  conflict: { status: 409, title: 'Conflicts with the current state' },
  'address-in-use': { status: 409, title: 'Address already in use' },
  'limit-reached': { status: 409, title: 'A limit has been reached' },
  'precondition-failed': { status: 412, title: 'Changed since it was read' },
  'too-large': { status: 413, title: 'Request too large' },
  'unsupported-media-type': { status: 415, title: 'Unsupported media type' },
  internal: { status: 500, title: 'Internal error' },
  'state-damaged': { status: 500, title: 'Stored state is damaged' },
  draining: { status: 503, title: 'The router is draining' },
  unavailable: { status: 503, title: 'Temporarily unavailable' },
  'storage-failed': { status: 507, title: 'State could not be stored' },
} as const;

export type ErrorCode = keyof typeof ERROR_CATALOGUE;

/** An RFC 9457 problem document. */
export interface Problem {
  type: string;
  title: string;
  status: number;
  detail: string;
  code: ErrorCode;
  field?: string;
}

/** A failure whose message is written for the user: the CLI prints it without a stack trace. */
export class VerbwayError extends Error {
  readonly code: ErrorCode;
  /** Dotted path of the input at fault, such as `qos.rateLimit`. */
  readonly field: string | undefined;

  constructor(code: ErrorCode, message: string, options: { field?: string | undefined; cause?: unknown } = {}) {
    super(message, { cause: options.cause });
    this.name = 'VerbwayError';
    this.code = code;
    this.field = options.field;
  }

  toProblem(): Problem {
    return {
      type: `urn:verbway:problem:${this.code}`,
      ...ERROR_CATALOGUE[this.code],
      detail: this.message,
      code: this.code,
      ...(this.field === undefined ? {} : { field: this.field }),
    };
  }
}

export function invalidField(field: string, reason: string): VerbwayError {
  return new VerbwayError('invalid', `${field}: ${reason}`, { field });
}

export function hasCode(error: unknown, code: ErrorCode): error is VerbwayError {
  return error instanceof VerbwayError && error.code === code;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The `ENOENT`-style code of a failed system call. */
export function errnoOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code;
}

/** Quotes a user's value for a message: escaped, and short whatever was sent. */
export function quote(value: unknown): string {
  const text = JSON.stringify(value) ?? String(value);
  return text.length > 80 ? `${text.slice(0, 77)}...` : text;
}
