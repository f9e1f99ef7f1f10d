import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { Command, type Option } from 'commander';
import { expect, it } from 'vitest';
import { checkFlags } from '../../src/cli/flag-checks.js';
import { ROOT, run, VERBWAY } from '../support/index.js';

const help = await run([...VERBWAY, '--help']);
const modules = readdirSync(join(ROOT, 'src/cli')).map((file) => file.replace(/\.ts$/, ''));
const names = modules.filter((name) => new RegExp(`^  ${name} `, 'm').test(help));

const withSubcommands = (command: Command): Command[] => [command, ...command.commands.flatMap(withSubcommands)];

/** Two different values that get past the flag's own parser. */
function valuesFor({ argChoices, parseArg }: Option) {
  const candidates = [argChoices ?? ['1', '2'], ['a', 'b'], ['a/b', 'a/c'], [':1', ':2'], ['info', 'warn']];
  const parses = (text: string) => {
    try {
      parseArg?.(text, undefined);
      return true;
    } catch {
      return false;
    }
  };
  return candidates.find((values) => values.every(parses)) ?? [];
}

it.each(names)('no flag of verbway %s drops a value when it is repeated', async (name) => {
  const root = new Command(name);
  (await import(`../../src/cli/${name}.ts`)).define(root);
  checkFlags(root);
  const flags = withSubcommands(root).flatMap((command) =>
    command.options.filter(({ required }) => required).map((option) => ({ command, option })),
  );
  expect(flags).not.toEqual([]);
  for (const { command, option } of flags) {
    const [first, second] = valuesFor(option);
    let outcome: unknown;
    try {
      command.parseOptions([`${option.long}=${first}`, `${option.long}=${second}`]);
      outcome = command.getOptionValue(option.attributeName());
    } catch (error) {
      outcome = (error as Error).message;
    }
    expect([
      [first, second],
      `${option.long}: takes one value, but was given "${first}" and "${second}"`,
    ]).toContainEqual(outcome);
  }
});
