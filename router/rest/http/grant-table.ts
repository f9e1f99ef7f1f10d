import { join } from 'node:path';
import { VerbwayError } from '../../../src/common/errors.js';
import { Grant, MOST_GRANTEES } from '../../../src/common/grant-schemas.js';
import type { HostUser } from '../../../src/common/schemas.js';
import { SerialQueue } from '../../../src/common/serial-queue.js';
import { validate } from '../../../src/common/validate.js';
import { RecordFolder } from '../../store/record-folder.js';

export type GranteeKind = 'users' | 'groups';

/** The grants of this host. Ids mean different people elsewhere, so they are not in a cluster's store. */
export class GrantTable {
  readonly #folder: RecordFolder<Grant>;
  readonly #changes = new SerialQueue();
  readonly #onChange: () => Promise<void>;
  #grants = new Map<string, Grant>();

  /** A change resolves after `onChange` has. */
  constructor(stateDir: string, onChange: () => Promise<void>) {
    this.#folder = new RecordFolder(join(stateDir, 'grants'), { parse: (record) => validate(Grant, record, 'record') });
    this.#onChange = onChange;
  }

  async load(): Promise<void> {
    this.#grants = await this.#folder.load();
    await this.#onChange();
  }

  list(): Grant[] {
    return [...this.#grants.values()].sort((a, b) => a.tenant.localeCompare(b.tenant));
  }

  tenantsOf({ uid, gids }: HostUser): string[] {
    return this.list()
      .filter(({ users, groups }) => users.includes(uid) || groups.some((gid) => gids.includes(gid)))
      .map(({ tenant }) => tenant);
  }

  add(tenant: string, kind: GranteeKind, id: number): Promise<void> {
    return this.#change(tenant, (grant) => {
      const ids = [...new Set([...grant[kind], id])];
      if (ids.length <= MOST_GRANTEES) return { ...grant, [kind]: ids };
      throw new VerbwayError('limit-reached', `tenant ${tenant} already has ${MOST_GRANTEES} ${kind}`);
    });
  }

  remove(tenant: string, kind: GranteeKind, id: number): Promise<void> {
    return this.#change(tenant, (grant) => {
      if (grant[kind].includes(id)) return { ...grant, [kind]: grant[kind].filter((other) => other !== id) };
      throw new VerbwayError('not-found', `${id} is not among the ${kind} of tenant ${tenant}`);
    });
  }

  async removeTenant(tenant: string): Promise<void> {
    if (this.#grants.has(tenant)) await this.#change(tenant, () => ({ tenant, users: [], groups: [] }));
  }

  settled(): Promise<unknown> {
    return this.#changes.settled();
  }

  #change(tenant: string, edit: (grant: Grant) => Grant): Promise<void> {
    return this.#changes.run(async () => {
      const grant = edit(this.#grants.get(tenant) ?? { tenant, users: [], groups: [] });
      if (grant.users.length + grant.groups.length > 0) {
        await this.#folder.write(tenant, grant);
        this.#grants.set(tenant, grant);
      } else {
        await this.#folder.delete(tenant);
        this.#grants.delete(tenant);
      }
      await this.#onChange();
    });
  }
}
