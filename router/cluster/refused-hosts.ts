import type { Logger } from 'pino';
import { invalidField, quote } from '../../src/common/errors.js';
import { Followed } from './followed.js';

export type RefusedHosts = Followed<unknown[], ReadonlySet<string>>;

/** The file of `--refused-hosts`: a YAML or JSON list of host ids. */
export async function followRefusedHosts(path: string, log: Logger, onChange: () => void): Promise<RefusedHosts> {
  const { readDocuments } = await import('../../src/common/yaml-file.js');
  const idsIn = (document: unknown): string[] => {
    if (Array.isArray(document) && document.every((id) => typeof id === 'string'))
      return document.map((id) => id.trim());
    throw invalidField(path, `must be a list of host ids, such as [node-3, 192.0.2.7], not ${quote(document)}`);
  };
  return Followed.start<unknown[], ReadonlySet<string>>({
    read: () => readDocuments(path),
    parse: (documents) => {
      // An editor may leave it empty for a moment, which must not let anybody back in.
      if (documents.length === 0) throw invalidField(path, 'is empty: write [] to refuse no host');
      return new Set(documents.flatMap(idsIn));
    },
    onChange,
    onFault: (message) => log.error(`keeping the refused hosts as they were: ${message}`),
  });
}
