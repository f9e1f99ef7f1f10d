/** Reads what a shared library is called and what it needs, without loading it (elf(5)). */

export interface DynamicSection {
  soname: string | undefined;
  needed: string[];
}

const ELF64_LITTLE_ENDIAN = Buffer.from('\x7fELF\x02\x01', 'latin1');
const [PT_LOAD, PT_DYNAMIC] = [1, 2];
const [DT_NEEDED, DT_STRTAB, DT_SONAME] = [1, 5, 14];
const DYNAMIC_ENTRY_BYTES = 16;

function parse(file: Buffer): DynamicSection | undefined {
  const word = (offset: number): number => Number(file.readBigUInt64LE(offset));
  const segments = Array.from({ length: file.readUInt16LE(56) }, (_, index) => {
    const at = word(32) + index * file.readUInt16LE(54);
    return { type: file.readUInt32LE(at), offset: word(at + 8), address: word(at + 16), size: word(at + 32) };
  });
  const dynamic = segments.find(({ type }) => type === PT_DYNAMIC);
  if (!dynamic) return undefined;
  const values = (tag: number): number[] => {
    const found: number[] = [];
    for (let at = dynamic.offset; word(at) !== 0; at += DYNAMIC_ENTRY_BYTES) {
      if (word(at) === tag) found.push(word(at + 8));
    }
    return found;
  };

  const [table = -1] = values(DT_STRTAB);
  const home = segments.find(
    ({ type, address, size }) => type === PT_LOAD && table >= address && table < address + size,
  );
  if (!home) return undefined;
  const strings = file.subarray(table - home.address + home.offset);
  const names = (tag: number): string[] =>
    values(tag).map((at) => strings.toString('utf8', at, strings.indexOf(0, at)));
  return { soname: names(DT_SONAME)[0], needed: names(DT_NEEDED) };
}

/** Undefined for anything but a whole 64-bit little-endian shared object. */
export function dynamicSectionOf(file: Buffer): DynamicSection | undefined {
  if (!file.subarray(0, ELF64_LITTLE_ENDIAN.length).equals(ELF64_LITTLE_ENDIAN)) return undefined;
  try {
    return parse(file);
  } catch (error) {
    if (error instanceof RangeError) return undefined;
    throw error;
  }
}
