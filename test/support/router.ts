import { request } from 'node:http';
import { join } from 'node:path';
import { Namespace } from './network.js';
import { VERBWAY } from './paths.js';
import type { Program, ProgramOptions } from './program.js';
import type { Scope } from './scope.js';

/** Which copy of Verbway runs. */
export interface Installation {
  /** Its `verbway` command. */
  command: string[];
  /** Goes before the router, and before each program under `verbway run`. */
  prefix: string[];
}

export interface RouterOptions extends ProgramOptions {
  installation?: Installation;
  /** Where the router runs; by default a namespace of its own with only loopback. */
  namespace?: Namespace;
  args?: string[];
}

export interface RunOptions extends ProgramOptions {
  tenant?: string;
  memory?: 'staged' | 'mapped';
  /** Further flags of `verbway run`. */
  flags?: string[];
}

/** A `verbway router` process with its own run and state directories. */
export class Router {
  program!: Program;
  readonly runDir: string;
  readonly stateDir: string;
  readonly #installation: Installation;

  private constructor(
    readonly scope: Scope,
    readonly namespace: Namespace,
    private readonly options: RouterOptions,
  ) {
    const directory = scope.directory();
    this.runDir = join(directory, 'run');
    this.stateDir = join(directory, 'state');
    this.#installation = options.installation ?? { command: VERBWAY, prefix: [] };
  }

  static async start(scope: Scope, options: RouterOptions = {}) {
    const router = new Router(scope, options.namespace ?? (await Namespace.create(scope)), options);
    await router.launch();
    return router;
  }

  /** Starts the process, also again after `program.stop()`, and waits until it is ready. */
  async launch(...furtherArgs: string[]) {
    const state = this.options.args?.includes('--state-dir') ? [] : ['--state-dir', this.stateDir];
    const directories = ['--run-dir', this.runDir, ...state];
    const { prefix, command } = this.#installation;
    const argv = [...prefix, ...command, 'router', ...directories, ...(this.options.args ?? []), ...furtherArgs];
    this.program = this.namespace.start(argv, this.options);
    const ready = async () => (await this.request('GET', '/readyz').catch(() => undefined))?.status === 200;
    await this.program.until('became ready', ready, 180_000);
  }

  get log() {
    return this.program.output;
  }

  /** A REST call; `body` in the result is parsed if it is JSON. */
  request(method: string, path: string, body?: unknown, headers: Record<string, string> = {}) {
    // biome-ignore lint/suspicious/noExplicitAny: tests look into replies of every shape
    return new Promise<{ status: number; headers: Record<string, unknown>; body: any }>((resolve, reject) => {
      const type = body === undefined ? {} : { 'content-type': 'application/json' };
      const socketPath = join(this.runDir, 'api.sock');
      const call = request({ socketPath, method, path, agent: false, headers: { ...type, ...headers } }, (reply) => {
        reply.toArray().then((chunks) => {
          const text = Buffer.concat(chunks).toString();
          const isJson = text !== '' && reply.headers['content-type']?.includes('json');
          resolve({ status: reply.statusCode ?? 0, headers: reply.headers, body: isJson ? JSON.parse(text) : text });
        }, reject);
      });
      call.on('error', reject).end(body === undefined ? undefined : JSON.stringify(body));
    });
  }

  /** A REST call that must succeed; gives the body. */
  async api(method: string, path: string, body?: unknown) {
    const reply = await this.request(method, path, body);
    if (reply.status >= 300) throw new Error(`${method} ${path}: ${reply.status} ${JSON.stringify(reply.body)}`);
    return reply.body;
  }

  /** The sum of the series of one metric whose labels include `labels`. */
  async metric(name: string, labels: Record<string, string> = {}) {
    const text: string = await this.api('GET', '/metrics');
    return text
      .split('\n')
      .filter((line) => line.startsWith(`${name}{`) || line.startsWith(`${name} `))
      .filter((line) => Object.entries(labels).every(([key, value]) => line.includes(`${key}="${value}"`)))
      .reduce((sum, line) => sum + Number(line.slice(line.lastIndexOf(' '))), 0);
  }

  /** Starts a `verbway` command against this router. */
  cli(args: string[], options: ProgramOptions = {}, namespace = this.namespace) {
    return namespace.start([...this.#installation.command, ...args], {
      ...options,
      env: { VERBWAY_RUN_DIR: this.runDir, ...options.env },
    });
  }

  /** Starts `argv` under `verbway run` in `namespace`. */
  start(namespace: Namespace, argv: string[], options: RunOptions = {}) {
    const tenant = options.tenant ? ['--tenant', options.tenant] : [];
    const memory = options.memory ? ['--memory', options.memory] : [];
    const program = [...this.#installation.prefix, ...argv];
    return this.cli(['run', ...tenant, ...memory, ...(options.flags ?? []), '--', ...program], options, namespace);
  }
}

/** A container's place: its network namespace, the router that serves it, and how its programs are run. */
export class Site {
  constructor(
    readonly router: Router,
    readonly namespace: Namespace,
    readonly options: RunOptions = {},
  ) {}

  get address() {
    return this.namespace.address;
  }

  with(options: RunOptions) {
    return new Site(this.router, this.namespace, { ...this.options, ...options });
  }

  start(argv: string[], options: RunOptions = {}) {
    return this.router.start(this.namespace, argv, { ...this.options, ...options });
  }

  run(argv: string[], options?: RunOptions) {
    return this.start(argv, options).succeeded();
  }
}
