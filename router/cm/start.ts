import type { RouterConfig } from '../../src/common/config.js';
import type { Addon } from '../engine/addon.js';
import * as commands from '../protocol/commands/cm.js';
import type { Command } from '../protocol/commands/command.js';
import { Refusal } from '../protocol/refusal.js';
import type { Registry } from '../registry/registry.js';
import type { Client } from '../sessions/client.js';
import type { Continuity } from '../sessions/continuity.js';
import type { Quotas } from '../sessions/quotas.js';
import type { RefusalLog } from '../sessions/refusal-log.js';
import type { Amounts } from '../sessions/resources.js';
import type { Call, CommandTable, Handler } from '../sessions/table.js';
import type { Store } from '../store/store.js';
import type { QpTable } from '../verbs/qp-table.js';
import { EventStream } from './event-stream.js';
import { NO_ROUTE } from './events.js';
import { ConnectionManager } from './manager.js';
import type { Session } from './model.js';
import type { CmParts } from './parts.js';
import { SESSION_KEY, savedIds, saveId, saveSession } from './saved.js';

/** The router's end of the event socket, and the client's for as long as it is left unread in the reply. */
const DESCRIPTORS_PER_SESSION = 2;

interface Opened {
  session: Session;
  events: EventStream;
  close(): void;
}

interface Surroundings {
  addon: Pick<Addon, 'socketPair' | 'watch' | 'setNonBlocking' | 'closeClientSocket' | 'unreadBytes'>;
  continuity: Pick<Continuity, 'onRestore'>;
  config: Pick<RouterConfig, 'connectTimeout'>;
  gateway: CmParts['gateway'];
  peers: CmParts['peers'];
  qps: Pick<QpTable, 'cut'>;
  quotas: Pick<Quotas, 'charge' | 'count' | 'give'>;
  refusals: Pick<RefusalLog, 'record'>;
  registry: Registry;
  store: Pick<Store, 'refresh' | 'hosts'>;
  table: CommandTable;
  witness: CmParts['witness'];
}

/** Adds rdma_cm's commands to the table. Everything it holds belongs to a client, and goes with that client. */
export function startConnectionManager(surroundings: Surroundings): { catchUp(): void } {
  const { addon, config, continuity, gateway, peers, qps, quotas, refusals, registry, store, table } = surroundings;
  const manager = new ConnectionManager({
    gateway,
    witness: surroundings.witness,
    peers,
    registry,
    refresh: (lack) => store.refresh(lack),
    cutQp: (...ends) => qps.cut(...ends),
    chargeId: (tenant) => quotas.charge(tenant, 'cmIds'),
    noteFailure: ({ tenant, id }, command, refusal) => refusals.record({ tenant, endpoint: id, command }, refusal),
    handshakeMs: config.connectTimeout * 1000,
  });
  registry.on('policy-changed', () => manager.enforcePolicy());

  const opened = new WeakMap<Client, Opened>();

  function open(client: Client, release: () => void): Opened {
    const { record } = client;
    const session: Session = {
      get endpoint() {
        return registry.endpoint(client.endpointId) ?? client.endpoint;
      },
      ids: new Map(),
      lastIncomingHandle: record?.get<number>(SESSION_KEY) ?? 0,
      report: (event) => events.send(event),
      changed: (id) => record && saveId(record, id),
    };
    // The socket shows a process's death before its verbs objects are gone.
    const events = new EventStream(
      addon,
      record,
      () => session.ids.size,
      (why) => (why === 'hangUp' ? manager.releasePorts(session) : close()),
    );
    const close = (): void => {
      opened.delete(client);
      events.close();
      manager.closeSession(session);
      record?.delete(SESSION_KEY);
      release();
      cancelClose();
    };
    const cancelClose = client.onClose(close);
    if (record) saveSession(record, session);
    const entry = { session, events, close };
    opened.set(client, entry);
    return entry;
  }

  function openedBy(client: Client): Opened {
    const entry = opened.get(client);
    if (entry) return entry;
    const message = 'cmOpen must come before this command, or this process stopped reading its rdma_cm events';
    throw new Refusal('EINVAL', 'out_of_order', message);
  }

  function attach({ events }: Opened, received: number, call: Call): void {
    events.attach(received, () => {
      const [ours, theirs] = addon.socketPair('stream');
      call.sendDescriptor(theirs);
      return ours;
    });
  }

  table.add(commands.cmOpen, (_, call: Call) => {
    const { client } = call;
    opened.get(client)?.close();
    attach(open(client, quotas.charge(client.tenant, 'descriptors', DESCRIPTORS_PER_SESSION)), 0, call);
  });
  table.add(commands.cmReopen, ({ received }, call) => attach(openedBy(call.client), Number(received), call));

  continuity.onRestore((client, record) => {
    if (record.get(SESSION_KEY) === undefined) return;
    const hold = (amounts: Partial<Amounts>): (() => void) => {
      quotas.count(client.tenant, amounts);
      return () => quotas.give(client.tenant, amounts);
    };
    const { session, events } = open(client, hold({ descriptors: DESCRIPTORS_PER_SESSION }));
    events.restore();
    for (const saved of savedIds(record)) manager.restore(session, saved, hold({ cmIds: 1 }));
  });

  function add<Request, Reply>(
    command: Command<Request, Reply>,
    handler: (session: Session, request: Request) => ReturnType<Handler<Request, NoInfer<Reply>>>,
  ): void {
    table.add(command, (request, call) => {
      call.isLasting = true;
      return handler(openedBy(call.client).session, request);
    });
  }

  add(commands.cmBind, (session, { id, binding }) => ({ route: manager.bind(session, id, binding) }));
  add(commands.cmResolve, (session, { id, remote, routedSource, timeoutMs, bind, binding }) => {
    const route = manager.resolve(session, id, remote, timeoutMs, bind ? binding : undefined, routedSource);
    return { resolved: route !== undefined, route: route ?? NO_ROUTE };
  });
  add(commands.cmListen, (session, { id, backlog }) => manager.listen(session, id, backlog));
  add(commands.cmOptions, (session, { id, ...options }) => manager.setOptions(session, id, options));
  add(commands.cmTake, (session, { id, last }) => manager.take(session, id, last));
  add(commands.cmConnect, (session, { id, parameters }) => manager.connect(session, id, parameters));
  add(commands.cmAccept, (session, { id, parameters }) => manager.accept(session, id, parameters));
  add(commands.cmReject, (session, { id, parameters, unsupportedOption }) =>
    manager.reject(session, id, parameters, unsupportedOption),
  );
  add(commands.cmEstablish, (session, { id }) => manager.establish(session, id));
  add(commands.cmDisconnect, (session, { id }) => ({ disconnected: manager.disconnect(session, id) }));
  add(commands.cmDestroy, (session, { id }) => manager.destroy(session, id));
  return { catchUp: () => manager.catchUp((host) => host === peers.self || store.hosts().has(host)) };
}
