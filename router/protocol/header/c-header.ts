import { replyHeader, requestHeader } from '../commands/command.js';
import { allCommands, sharedConstants, sharedEnums, sharedStructs } from '../commands/index.js';
import { type Struct, snakeCase } from '../layout.js';

function macroName(name: string): string {
  return snakeCase(name).toUpperCase();
}

function renderEnum(name: string, entries: [string, number][]): string {
  return [`enum vw_${name} {`, ...entries.map(([key, value]) => `  VW_${key} = ${value},`), '};'].join('\n');
}

function renderStruct({ cName, members, padding, size }: Struct<unknown>): string {
  const lines = [
    ...members.map(({ name, offset, field }) => ({
      offset,
      text: field.declare(snakeCase(name)),
    })),
    ...padding.map((gap) => ({
      offset: gap.offset,
      text: `uint8_t zero_${gap.offset}[${gap.size}]`,
    })),
  ].sort((a, b) => a.offset - b.offset);
  return [
    `struct ${cName} {`,
    ...lines.map((line) => `  ${line.text};`),
    '};',
    // Padding is explicit, so the right size means that every offset is right.
    `static_assert(sizeof(struct ${cName}) == ${size}, "layout");`,
  ].join('\n');
}

/** The text of abi/commands.h. */
export function renderHeader(): string {
  const layouts = [
    requestHeader,
    replyHeader,
    ...sharedStructs,
    ...allCommands.flatMap(({ request, reply }) => [request, reply]),
  ];
  const sections = [
    '// Generated from router/protocol/commands. Do not edit.\n#pragma once\n#include <assert.h>\n#include <stdint.h>',
    Object.entries(sharedConstants)
      .map(([name, value]) => `#define VW_${name} ${value}`)
      .join('\n'),
    ...Object.entries(sharedEnums).map(([name, values]) =>
      renderEnum(
        snakeCase(name),
        Object.entries(values).map(([key, value]) => [`${macroName(name)}_${macroName(key)}`, value]),
      ),
    ),
    renderEnum(
      'command',
      allCommands.map(({ name, code }) => [`CMD_${macroName(name)}`, code]),
    ),
    ...allCommands
      .filter(({ descriptors }) => descriptors.length > 0)
      .map(({ name, descriptors }) =>
        renderEnum(
          `${snakeCase(name)}_fd`,
          [...descriptors, 'count'].map((key, index) => [`${macroName(name)}_FD_${macroName(key)}`, index]),
        ),
      ),
    ...[...new Set(layouts.flatMap((layout) => layout.structs))].map(renderStruct),
  ];
  return `${sections.join('\n\n')}\n`;
}
