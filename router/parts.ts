import type { Logger } from 'pino';
import type { RouterConfig } from '../src/common/config.js';
import type { Peers } from './cluster/peers.js';
import type { Addon, Engine } from './engine/addon.js';
import type { EngineTenants } from './engine/tenants.js';
import type { NicPath } from './nic/nic-path.js';
import type { Registry } from './registry/registry.js';
import type { Quotas } from './sessions/quotas.js';
import type { RefusalLog } from './sessions/refusal-log.js';
import type { FairScheduler } from './sessions/scheduler.js';
import type { CommandTable } from './sessions/table.js';
import type { Store } from './store/store.js';

/** What every part of a router is built on. */
export interface Parts {
  readonly config: RouterConfig;
  readonly log: Logger;
  readonly addon: Addon;
  readonly engine: Engine;
  readonly tenants: EngineTenants;
  readonly store: Store;
  readonly registry: Registry;
  readonly peers: Peers;
  readonly quotas: Quotas;
  readonly refusals: RefusalLog;
  readonly scheduler: FairScheduler;
  readonly table: CommandTable;
  /** Set with `--backend verbs`, before any client is served. */
  nic?: NicPath;
}
