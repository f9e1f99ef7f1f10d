/** Describes C structs once, for the TypeScript codec and for the generated header. Little-endian. */

export class LayoutError extends Error {}

export interface Field<T> {
  readonly size: number;
  readonly align: number;
  /** The C declaration of a member called `name`. */
  declare(name: string): string;
  /** Structs that must be declared before this field is. */
  readonly structs: readonly Struct<unknown>[];
  /** Throws a LayoutError that names `path` when the bytes break the field's rule. */
  read(buffer: Buffer, offset: number, path: string): T;
  write(buffer: Buffer, offset: number, value: T): void;
}

export type ValueOf<F> = F extends Field<infer T> ? T : never;
export type Fields = Record<string, Field<unknown>>;
export type Values<F extends Fields> = { [Name in keyof F]: ValueOf<F[Name]> };

export interface Member {
  readonly name: string;
  readonly offset: number;
  readonly field: Field<unknown>;
}

export interface Struct<T> extends Field<T> {
  readonly cName: string;
  readonly members: readonly Member[];
  /** Alignment gaps. They must be zero, so that a later version can give them a meaning. */
  readonly padding: readonly { offset: number; size: number }[];
}

export interface IntegerRule {
  min?: number;
  max?: number;
  oneOf?: readonly number[];
  /** The only bits that may be set. */
  flags?: number;
}

function checkInteger(value: number, rule: IntegerRule, path: string): number {
  if (rule.min !== undefined && value < rule.min) {
    throw new LayoutError(`${path} is ${value}; the least is ${rule.min}`);
  }
  if (rule.max !== undefined && value > rule.max) {
    throw new LayoutError(`${path} is ${value}; the most is ${rule.max}`);
  }
  if (rule.oneOf && !rule.oneOf.includes(value)) {
    throw new LayoutError(`${path} is ${value}; it must be one of ${rule.oneOf.join(', ')}`);
  }
  const unknown = rule.flags === undefined ? 0 : (value & ~rule.flags) >>> 0;
  if (unknown !== 0) throw new LayoutError(`${path} has unknown flags 0x${unknown.toString(16)}`);
  return value;
}

function scalar(cType: string, size: number): Omit<Field<never>, 'read' | 'write'> {
  return {
    size,
    align: size,
    structs: [],
    declare: (name) => `${cType} ${name}`,
  };
}

function unsigned(size: 1 | 2 | 4): (rule?: IntegerRule) => Field<number> {
  return (rule = {}) => ({
    ...scalar(`uint${size * 8}_t`, size),
    read: (buffer, offset, path) => checkInteger(buffer.readUIntLE(offset, size), rule, path),
    write: (buffer, offset, value) => void buffer.writeUIntLE(value, offset, size),
  });
}

export const u8 = unsigned(1);
export const u16 = unsigned(2);
export const u32 = unsigned(4);

export function i32(rule: IntegerRule = {}): Field<number> {
  return {
    ...scalar('int32_t', 4),
    read: (buffer, offset, path) => checkInteger(buffer.readInt32LE(offset), rule, path),
    write: (buffer, offset, value) => void buffer.writeInt32LE(value, offset),
  };
}

export function u64(): Field<bigint> {
  return {
    ...scalar('uint64_t', 8),
    read: (buffer, offset) => buffer.readBigUInt64LE(offset),
    write: (buffer, offset, value) => void buffer.writeBigUInt64LE(value, offset),
  };
}

/** One byte; any value but zero is true, as in C. */
export function bool(): Field<boolean> {
  return {
    ...scalar('uint8_t', 1),
    read: (buffer, offset) => buffer.readUInt8(offset) !== 0,
    write: (buffer, offset, value) => void buffer.writeUInt8(value ? 1 : 0, offset),
  };
}

/** A fixed run of bytes. A shorter value is padded with zeros. */
export function bytes(size: number): Field<Buffer> {
  return {
    size,
    align: 1,
    structs: [],
    declare: (name) => `uint8_t ${name}[${size}]`,
    read: (buffer, offset) => Buffer.from(buffer.subarray(offset, offset + size)),
    write: (buffer, offset, value) => void value.copy(buffer, offset, 0, size),
  };
}

/** UTF-8 that ends in a NUL. */
export function text(size: number): Field<string> {
  return {
    size,
    align: 1,
    structs: [],
    declare: (name) => `char ${name}[${size}]`,
    read(buffer, offset, path) {
      const length = buffer.subarray(offset, offset + size).indexOf(0);
      if (length < 0) throw new LayoutError(`${path} does not end within ${size} bytes`);
      return buffer.toString('utf8', offset, offset + length);
    },
    write: (buffer, offset, value) => void buffer.write(value, offset, size - 1),
  };
}

/** Exactly `count` elements on the wire. A shorter value is padded with zeros. */
export function array<T>(element: Field<T>, count: number): Field<T[]> {
  return {
    size: element.size * count,
    align: element.align,
    structs: element.structs,
    declare: (name) => element.declare(`${name}[${count}]`),
    read: (buffer, offset, path) =>
      Array.from({ length: count }, (_, index) =>
        element.read(buffer, offset + index * element.size, `${path}[${index}]`),
      ),
    write(buffer, offset, values) {
      for (const [index, value] of values.slice(0, count).entries()) {
        element.write(buffer, offset + index * element.size, value);
      }
    },
  };
}

export function snakeCase(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}

/** Lays the fields out in order, naturally aligned. `cName` is the tag without its `vw_` prefix. */
export function struct<F extends Fields>(cName: string, fields: F): Struct<Values<F>> {
  const members: Member[] = [];
  const padding: { offset: number; size: number }[] = [];
  let size = 0;
  let align = 1;
  const padTo = (end: number): void => {
    if (end > size) padding.push({ offset: size, size: end - size });
    size = end;
  };
  for (const [name, field] of Object.entries(fields)) {
    padTo(Math.ceil(size / field.align) * field.align);
    members.push({ name, offset: size, field });
    size += field.size;
    align = Math.max(align, field.align);
  }
  // C has no empty struct.
  padTo(size === 0 ? 4 : Math.ceil(size / align) * align);

  const structs = members.flatMap((member) => member.field.structs);
  const layout: Struct<Values<F>> = {
    cName: `vw_${cName}`,
    size,
    align,
    members,
    padding,
    structs,
    declare: (name) => `struct vw_${cName} ${name}`,
    read(buffer, offset, path) {
      for (const gap of padding) {
        for (let index = gap.offset; index < gap.offset + gap.size; index++) {
          if (buffer[offset + index] !== 0) throw new LayoutError(`padding byte ${index} of ${path} is not zero`);
        }
      }
      const value: Record<string, unknown> = {};
      for (const member of members) {
        value[member.name] = member.field.read(buffer, offset + member.offset, `${path}.${member.name}`);
      }
      return value as Values<F>;
    },
    write(buffer, offset, value) {
      for (const member of members) member.field.write(buffer, offset + member.offset, value[member.name]);
    },
  };
  structs.push(layout);
  return layout;
}
