import { createHash } from 'node:crypto';
import { stat } from 'node:fs/promises';
import type { Logger } from 'pino';
import { Type } from 'typebox';
import { invalidField, messageOf, VerbwayError } from '../../../src/common/errors.js';
import { Name, Strict } from '../../../src/common/schemas.js';
import { validate } from '../../../src/common/validate.js';
import { isMapping, readDocuments } from '../../../src/common/yaml-file.js';

export interface Caller {
  /** For the log of changes. */
  name: string;
  /** The owner calls on the Unix socket. */
  role: 'owner' | 'admin' | 'viewer';
  /** The only tenant that a viewer may see. */
  tenant?: string;
  /** A date, or a time with its zone. */
  expires?: string;
}

/** RFC 6750's token syntax. */
const TOKEN_PATTERN = /^[\w.~+/-]{16,512}=*$/;

const Grant = Strict({
  name: Type.String({ minLength: 1, maxLength: 63 }),
  role: Type.Enum(['admin', 'viewer']),
  tenant: Type.Optional(Name),
  expires: Type.Optional(
    Type.Union([Type.String({ format: 'date' }), Type.String({ format: 'date-time' })], {
      'x-expected': 'a date such as 2030-06-01, or a time with its zone such as 2030-06-01T18:00:00Z',
    }),
  ),
});

/** Tokens are looked up by digest, so the time that a lookup takes says nothing about them. */
function digestOf(token: string): string {
  return createHash('sha256').update(token).digest('hex');
}

/** No message quotes a token. */
function parseEntry(entry: unknown): [digest: string, caller: Caller] {
  if (!isMapping(entry)) throw new Error('write it as { name: NAME, role: admin or viewer, token: TOKEN }');
  const { token, ...grant } = entry;
  if (typeof token !== 'string' || !TOKEN_PATTERN.test(token)) {
    throw invalidField('token', 'must be text of 16 to 512 characters, as from "openssl rand -hex 24"');
  }
  const caller = validate(Grant, grant, 'entry');
  if (caller.role === 'admin' && caller.tenant) throw invalidField('tenant', 'only a viewer can be limited to one');
  return [digestOf(token), caller];
}

/** Only a file that is one token and nothing else may leave out the role. */
function entriesOf(documents: unknown[]): unknown[] {
  const [token] = documents;
  const isAlone = documents.length === 1 && typeof token === 'string';
  return isAlone ? [{ name: 'admin', role: 'admin', token }] : documents.flat();
}

async function readTokens(path: string): Promise<Map<string, Caller>> {
  const callers = new Map<string, Caller>();
  for (const [index, entry] of entriesOf(await readDocuments(path)).entries()) {
    try {
      const [digest, caller] = parseEntry(entry);
      if (callers.has(digest)) throw invalidField('token', 'an earlier entry has the same one');
      callers.set(digest, caller);
    } catch (cause) {
      throw new VerbwayError('invalid', `${path}: entry ${index + 1}: ${messageOf(cause)}`, { cause });
    }
  }
  return callers;
}

async function versionOf(path: string): Promise<string> {
  const file = await stat(path, { bigint: true }).catch(() => undefined);
  return `${file?.ino} ${file?.size} ${file?.ctimeNs}`;
}

/** The token file, read again whenever it changes, so that a token is added or revoked without a restart. */
export class TokenFile {
  readonly #path: string;
  readonly #log: Logger;
  #version: string;
  #callers: Promise<Map<string, Caller>>;

  private constructor(path: string, log: Logger, version: string, callers: Map<string, Caller>) {
    this.#path = path;
    this.#log = log;
    this.#version = version;
    this.#callers = Promise.resolve(callers);
  }

  static async open(path: string, log: Logger): Promise<TokenFile> {
    const version = await versionOf(path);
    const callers = await readTokens(path);
    if (callers.size === 0) throw invalidField(path, 'holds no token');
    return new TokenFile(path, log, version, callers);
  }

  async callerOf(token: string): Promise<Caller | undefined> {
    const version = await versionOf(this.#path);
    if (version !== this.#version) {
      this.#version = version;
      // The edit may have been meant to revoke a token, so a broken file admits nobody.
      this.#callers = readTokens(this.#path).catch((error: unknown) => {
        this.#log.error({ reason: messageOf(error) }, 'no token is accepted until the token file is corrected');
        return new Map();
      });
    }
    return (await this.#callers).get(digestOf(token));
  }
}
