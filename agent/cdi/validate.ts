/** Tells whether a spec file still matches the host. */
import { isDeepStrictEqual } from 'node:util';
import { quote, VerbwayError } from '../../src/common/errors.js';
import { isMapping, readDocuments } from '../../src/common/yaml-file.js';
import type { Spec } from './spec.js';

export async function readSpec(path: string): Promise<Spec> {
  const [spec, ...more] = await readDocuments(path);
  const isSpec =
    isMapping(spec) &&
    typeof spec.kind === 'string' &&
    Array.isArray(spec.devices) &&
    spec.devices.every((device) => isMapping(device) && typeof device.name === 'string');
  if (!isSpec || more.length > 0) {
    throw new VerbwayError('invalid', `${path} is not a CDI spec: it needs one "kind" and a list of named "devices"`);
  }
  return spec as unknown as Spec;
}

/** `readDocuments` leaves numbers as text. */
function withNumbersAsText(spec: Spec): Spec {
  return JSON.parse(JSON.stringify(spec, (_, value: unknown) => (typeof value === 'number' ? String(value) : value)));
}

/** One line for each way in which `written` differs from what would be generated now. */
export function differences(written: Spec, generated: Spec): string[] {
  const current = withNumbersAsText(generated);
  const found: string[] = [];
  const remaining = new Map(current.devices.map((device) => [device.name, device]));
  for (const device of written.devices) {
    const now = remaining.get(device.name);
    if (!now) found.push(`device ${quote(device.name)} is in the file but not on the host`);
    else if (!isDeepStrictEqual(device, now)) found.push(`device ${quote(device.name)} has changed`);
    remaining.delete(device.name);
  }
  for (const name of remaining.keys()) found.push(`device ${quote(name)} is on the host but not in the file`);
  if (!isDeepStrictEqual(written.containerEdits, current.containerEdits)) {
    found.push('the libraries or hooks that all devices share have changed');
  }
  if (written.cdiVersion !== current.cdiVersion) found.push(`cdiVersion should be ${current.cdiVersion}`);
  return found;
}
