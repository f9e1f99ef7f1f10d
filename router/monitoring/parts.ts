import type { Logger } from 'pino';
import type { RouterConfig } from '../../src/common/config.js';
import type { Cluster } from '../cluster/cluster.js';
import type { Peers } from '../cluster/peers.js';
import type { Engine } from '../engine/addon.js';
import type { NicDoctor } from '../nic/doctor.js';
import type { Registry } from '../registry/registry.js';
import type { Store } from '../store/store.js';
import type { RouterControl } from './control.js';

/** The parts of a running router that REST and monitoring look at. */
export interface ObservedParts {
  config: RouterConfig;
  log: Logger;
  store: Store;
  registry: Registry;
  control: RouterControl;
  engine: Pick<Engine, 'counters'>;
  peers: Peers;
  /** None with the file store. */
  cluster: Pick<Cluster, 'links' | 'revocations'> | undefined;
  /** With `--backend verbs`. */
  nicDoctor: Pick<NicDoctor, 'examine'> | undefined;
}
