import type { Logger } from 'pino';
import type { RouterConfig } from '../src/common/config.js';
import { FileStore } from './store/file.js';
import type { Store } from './store/store.js';

/** The configured store, not yet open. The cluster stores' clients are slow to load, so they are imported on demand. */
export async function createStore(config: RouterConfig, log: Logger): Promise<Store> {
  switch (config.store) {
    case 'file':
      return new FileStore(config.stateDir);
    case 'etcd':
      return new (await import('./store/etcd/etcd-store.js')).EtcdStore(config, log);
    case 'kubernetes':
      return (await import('./store/kubernetes/kubernetes-store.js')).KubernetesStore.create(config, log);
  }
}
