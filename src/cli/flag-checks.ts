/** Rules for every flag of every command, so that no value is dropped without a word. */
import { isDeepStrictEqual } from 'node:util';
import type { Command, Option } from 'commander';
import { invalidField, quote } from '../common/errors.js';

function extendsList(value: unknown, earlier: unknown): boolean {
  if (!Array.isArray(value) || !Array.isArray(earlier)) return false;
  return value.length > earlier.length && isDeepStrictEqual(value.slice(0, earlier.length), earlier);
}

function checkOption(command: Command, option: Option): void {
  const flag = option.long ?? option.flags;
  let earlier: { text: string; value: unknown } | undefined;
  // Commander's own listener has run by now, so the value shows what the flag's parser made of a repetition.
  command.on(`option:${option.name()}`, (text: string) => {
    if (text.trim() === '') throw invalidField(flag, 'is blank: give it a value, or leave it out');
    const value = command.getOptionValue(option.attributeName());
    if (earlier && earlier.text !== text && !extendsList(value, earlier.value)) {
      throw invalidField(flag, `takes one value, but was given ${quote(earlier.text)} and ${quote(text)}`);
    }
    earlier = { text, value: Array.isArray(value) ? [...value] : value };
  });
}

/** Refuses a blank value, as an unset shell variable leaves, and a second value unless the flag collects them. */
export function checkFlags(command: Command): void {
  for (const option of command.options) if (option.required) checkOption(command, option);
  for (const subcommand of command.commands) checkFlags(subcommand);
}
