import { createInterface } from 'node:readline';
import { VerbwayError } from '../common/errors.js';

/** Returns if the person at the terminal agrees. A script cannot be asked, so it has to pass --force. */
export async function confirm(situation: string, question: string): Promise<void> {
  if (!process.stdin.isTTY || !process.stderr.isTTY) {
    throw new VerbwayError('conflict', `${situation}\nNothing was changed; to go ahead, add --force`);
  }
  process.stderr.write(`${situation}\n${question} [y/N] `);
  const lines = createInterface({ input: process.stdin });
  const { value: answer = '' } = await lines[Symbol.asyncIterator]().next();
  lines.close();
  if (!/^y(es)?$/i.test(answer.trim())) throw new VerbwayError('conflict', 'nothing was changed');
}
