import type { RouterConfig } from '../../src/common/config.js';
import type { Peers } from '../cluster/peers.js';
import type { Addon, Engine } from '../engine/addon.js';
import * as commands from '../protocol/commands/cm.js';
import type { Command } from '../protocol/commands/command.js';
import { Refusal } from '../protocol/refusal.js';
import type { Registry } from '../registry/registry.js';
import type { Client } from '../sessions/client.js';
import type { Quotas } from '../sessions/quotas.js';
import type { RefusalLog } from '../sessions/refusal-log.js';
import type { Call, CommandTable } from '../sessions/table.js';
import type { Store } from '../store/store.js';
import { EventStream } from './event-stream.js';
import { ConnectionManager } from './manager.js';
import type { Session } from './model.js';

/** The router's end of the event socket, and the client's for as long as it is left unread in the reply. */
const DESCRIPTORS_PER_SESSION = 2;

export interface CmNeeds {
  addon: Addon;
  config: Pick<RouterConfig, 'connectTimeout'>;
  engine: Pick<Engine, 'catchUp'>;
  peers: Peers;
  quotas: Quotas;
  refusals: RefusalLog;
  registry: Registry;
  store: Pick<Store, 'refresh'>;
  table: CommandTable;
}

/** Adds rdma_cm's commands to the table. Everything it holds belongs to a client, and goes with that client. */
export function startConnectionManager(parts: CmNeeds): void {
  const { addon, config, peers, quotas, refusals, registry, store, table } = parts;
  const manager = new ConnectionManager({
    peers,
    registry,
    refresh: () => store.refresh(),
    chargeId: (tenant) => quotas.charge(tenant, 'cmIds'),
    noteFailure: ({ tenant, id }, command, refusal) => refusals.record({ tenant, endpoint: id, command }, refusal),
    handshakeMs: config.connectTimeout * 1000,
  });
  registry.on('policy-changed', () => manager.enforcePolicy());

  const opened = new WeakMap<Client, { session: Session; events: EventStream }>();

  table.add(commands.cmOpen, (_, call: Call) => {
    const { client } = call;
    if (opened.has(client)) throw new Refusal('EINVAL', 'out_of_order', 'this connection has already opened rdma_cm');
    client.onClose(quotas.charge(client.tenant, 'descriptors', DESCRIPTORS_PER_SESSION));
    const [ours, theirs] = addon.socketPair('stream');
    call.sendDescriptor(theirs);
    const session: Session = {
      endpoint: client.endpoint,
      ids: new Map(),
      lastIncomingHandle: 0,
      report: (event) => events.send(event),
    };
    // The socket shows a process's death before its verbs objects are gone, so its ports are free for a restart.
    const events = new EventStream(
      addon,
      ours,
      () => session.ids.size,
      () => manager.closeSession(session),
    );
    opened.set(client, { session, events });
    client.onClose(() => {
      events.close();
      manager.closeSession(session);
    });
    return {};
  });

  function add<Request, Reply>(
    command: Command<Request, Reply>,
    handler: (session: Session, request: Request) => NoInfer<Reply>,
  ): void {
    table.add(command, (request, { client }) => {
      const entry = opened.get(client);
      if (!entry) throw new Refusal('EINVAL', 'out_of_order', 'cmOpen must come before this command');
      if (entry.events.closed) {
        throw new Refusal('ENODEV', 'cm_closed', 'this process closed its rdma_cm event socket, or stopped reading it');
      }
      return handler(entry.session, request);
    });
  }

  function addAction<Request>(
    command: Command<Request, object>,
    action: (session: Session, request: Request) => void,
  ): void {
    add(command, (session, request) => {
      action(session, request);
      return {};
    });
  }

  add(commands.cmBind, (session, { id, binding }) => ({ route: manager.bind(session, id, binding) }));
  addAction(commands.cmResolve, (session, { id, remote, timeoutMs, bind, binding }) =>
    manager.resolve(session, id, remote, timeoutMs, bind ? binding : undefined),
  );
  addAction(commands.cmListen, (session, { id, backlog }) => manager.listen(session, id, backlog));
  addAction(commands.cmTake, (session, { id }) => manager.take(session, id));
  addAction(commands.cmConnect, (session, { id, parameters }) => manager.connect(session, id, parameters));
  addAction(commands.cmAccept, (session, { id, parameters }) => manager.accept(session, id, parameters));
  addAction(commands.cmReject, (session, { id, parameters, unsupportedOption }) =>
    manager.reject(session, id, parameters, unsupportedOption),
  );
  addAction(commands.cmEstablish, (session, { id }) => manager.establish(session, id));
  add(commands.cmDisconnect, (session, { id }) => ({ disconnected: manager.disconnect(session, id) }));
  addAction(commands.cmDestroy, (session, { id }) => manager.destroy(session, id));
}
