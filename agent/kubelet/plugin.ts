import { type FSWatcher, watch } from 'node:fs';
import { rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import * as grpc from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import type { Logger } from 'pino';
import { messageOf, VerbwayError } from '../../src/common/errors.js';
import { MAX_SOCKET_PATH_BYTES } from '../../src/common/paths.js';
import { PACKAGE_ROOT } from '../../src/common/version.js';
import type { Mount } from '../wiring/edits.js';
import { Loop } from './loop.js';

const SOCKET_NAME = 'verbway.sock';
const KUBELET_SOCKET_NAME = 'kubelet.sock';
const REGISTER_TIMEOUT_MS = 5000;
/** kubelet itself waits 30 s. */
const PREPARE_TIMEOUT_MS = 20_000;
/** A restarting kubelet fails the pods that it admits again before this has registered. */
const RETRY_MS = 50;
const CHECK_MS = 1000;

export interface ContainerEdits {
  envs: Readonly<Record<string, string>>;
  mounts: Mount[];
}

export interface PluginOptions {
  /** kubelet's device-plugins directory. */
  directory: string;
  resourceName: string;
  count: number;
  allocate(): Promise<ContainerEdits>;
  /** Runs just before each container is created, and never rejects. */
  prepare(): Promise<void>;
  log: Logger;
}

type DeviceStream = grpc.ServerWritableStream<object, { devices: { id: string; health: string }[] }>;

const definitions = grpc.loadPackageDefinition(loadSync(join(PACKAGE_ROOT, 'agent/kubelet/device-plugin.proto')));
const { Registration, DevicePlugin } = definitions.v1beta1 as Record<
  'Registration' | 'DevicePlugin',
  grpc.ServiceClientConstructor
>;

/** Offers kubelet the devices, and stays registered across its restarts. The ids are only a count: none has state. */
export class Plugin {
  readonly #socket: string;
  readonly #streams = new Set<DeviceStream>();
  readonly #loop: Loop;
  #server: grpc.Server | undefined;
  #watcher: FSWatcher | undefined;
  #healthy = false;

  constructor(private readonly options: PluginOptions) {
    this.#socket = join(options.directory, SOCKET_NAME);
    if (Buffer.byteLength(this.#socket) > MAX_SOCKET_PATH_BYTES) {
      throw new VerbwayError('invalid', `${this.#socket} is too long for a socket: mount the directory elsewhere`);
    }
    this.#loop = new Loop('cannot register with kubelet', options.log, RETRY_MS, () => this.#stayRegistered());
  }

  /** kubelet has been told of healthy devices. */
  get offering(): boolean {
    return this.#healthy && this.#streams.size > 0;
  }

  /** Resolves after the first attempt to register, however that went. */
  start(): Promise<void> {
    const isSocket = (name: string | null): boolean => name === SOCKET_NAME || name === KUBELET_SOCKET_NAME;
    this.#watcher = watch(this.options.directory, (_, name) => isSocket(name) && this.#loop.wake());
    this.#watcher.on('error', (error) => this.options.log.warn(`cannot watch kubelet's sockets: ${error.message}`));
    return this.#loop.runOnce();
  }

  setHealthy(healthy: boolean): void {
    if (healthy === this.#healthy) return;
    this.#healthy = healthy;
    this.options.log.info(healthy ? 'the router is ready' : 'the router is not ready, so the devices are unhealthy');
    for (const stream of this.#streams) this.#list(stream);
  }

  async close(): Promise<void> {
    this.#watcher?.close();
    await this.#loop.stop();
    this.#server?.forceShutdown();
  }

  /** A starting kubelet deletes every plugin's socket, and a stopping one ends the stream. */
  async #stayRegistered(): Promise<number> {
    const socketExists = await stat(this.#socket).then(Boolean, () => false);
    if (socketExists && this.#streams.size > 0) return CHECK_MS;
    if (!socketExists || !this.#server) await this.#serve();
    await this.#register();
    this.options.log.info({ resource: this.options.resourceName }, 'registered with kubelet');
    // kubelet opens its stream just after it has answered, and must not be asked twice meanwhile.
    for (let waitedMs = 0; this.#streams.size === 0 && waitedMs < REGISTER_TIMEOUT_MS; waitedMs += 20) await sleep(20);
    return CHECK_MS;
  }

  async #serve(): Promise<void> {
    // The old server goes first, because closing it unlinks the path whoever holds it by then.
    this.#server?.forceShutdown();
    this.#server = undefined;
    this.#streams.clear();
    await rm(this.#socket, { force: true });
    const server = new grpc.Server();
    server.addService(DevicePlugin.service, {
      GetDevicePluginOptions: (_: unknown, answer: grpc.sendUnaryData<object>) =>
        answer(null, { preStartRequired: true }),
      PreStartContainer: (_: unknown, answer: grpc.sendUnaryData<object>) => {
        void Promise.race([this.options.prepare(), sleep(PREPARE_TIMEOUT_MS, undefined, { ref: false })]).then(() =>
          answer(null, {}),
        );
      },
      ListAndWatch: (stream: DeviceStream) => {
        this.#streams.add(stream);
        stream.on('cancelled', () => this.#streams.delete(stream));
        this.#list(stream);
      },
      Allocate: (call: grpc.ServerUnaryCall<{ containers?: object[] }, object>, answer: grpc.sendUnaryData<object>) => {
        Promise.all((call.request.containers ?? []).map(() => this.options.allocate())).then(
          (containers) => answer(null, { containers }),
          (error: unknown) => answer({ code: grpc.status.INTERNAL, details: `verbway: ${messageOf(error)}` }),
        );
      },
    });
    await promisify(server.bindAsync.bind(server))(`unix:${this.#socket}`, grpc.ServerCredentials.createInsecure());
    this.#server = server;
  }

  async #register(): Promise<void> {
    const { directory, resourceName } = this.options;
    // A subchannel from the shared pool would still be backing off from the last kubelet.
    const kubelet = new Registration(
      `unix:${join(directory, KUBELET_SOCKET_NAME)}`,
      grpc.credentials.createInsecure(),
      {
        'grpc.use_local_subchannel_pool': 1,
      },
    );
    const request = { version: 'v1beta1', endpoint: SOCKET_NAME, resourceName };
    const deadline = Date.now() + REGISTER_TIMEOUT_MS;
    const error = await new Promise<Error | null>((resolve) => kubelet.register?.(request, { deadline }, resolve));
    kubelet.close();
    if (error) throw error;
  }

  #list(stream: DeviceStream): void {
    const health = this.#healthy ? 'Healthy' : 'Unhealthy';
    stream.write({
      devices: Array.from({ length: this.options.count }, (_, index) => ({ id: `rdma-${index}`, health })),
    });
  }
}
