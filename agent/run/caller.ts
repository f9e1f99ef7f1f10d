/** What `verbway run` was started with, for its command. Each character of these strings is one byte. */
import { readFileSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';

/** Set by src/cli/caller.sh. It is absent if Node was started directly. */
const VARIABLE = '_VERBWAY_CALLER';

export interface Caller {
  command: string[];
  environment: string[];
  /** A hexadecimal set. */
  ignoredSignals: string;
  /** The soft limit; empty if unknown. */
  openFiles: string;
}

export function bytesOf(text: string): string {
  return Buffer.from(text).toString('latin1');
}

function entriesOf(list: Buffer): string[] {
  return list.toString('latin1').split('\0').slice(0, -1);
}

/** `words` are the last arguments as Node has decoded them, which loses bytes that are not UTF-8. */
export function takeCaller(words: string[]): Caller {
  const [, openFiles = '', ignoredSignals = '0', packed] =
    /^(\d+)\nSigIgn:\s*(\w+)(?:\n(\S+))?$/.exec(process.env[VARIABLE] ?? '') ?? [];
  delete process.env[VARIABLE];
  const environment = entriesOf(
    packed ? gunzipSync(Buffer.from(packed, 'base64')) : readFileSync('/proc/self/environ'),
  );
  return {
    command: entriesOf(readFileSync('/proc/self/cmdline')).slice(-words.length),
    environment: environment.filter((entry) => !entry.startsWith(`${VARIABLE}=`)),
    ignoredSignals,
    openFiles,
  };
}
