import { readFileSync } from 'node:fs';
import { type Program, type ProgramOptions, run } from './program.js';
import type { Scope } from './scope.js';

const isRoot = process.getuid?.() === 0;
/** The flags that `nsenter` needs to enter a test's namespaces. */
export const JOIN_USER = isRoot ? [] : ['--user', '--preserve-credentials'];
let owningUserNamespace: Promise<Program> | undefined;

/** An ordinary user's network namespaces share one user namespace, so that a veth can join them. */
async function enterOwner(scope: Scope) {
  if (isRoot) return [];
  owningUserNamespace ??= hold(scope, ['unshare', '--user', '--map-root-user']).then((holder) => {
    scope.defer(() => {
      owningUserNamespace = undefined;
    });
    return holder;
  });
  return ['nsenter', `--target=${(await owningUserNamespace).pid}`, '--user', '--preserve-credentials', '--'];
}

/** The holder reads its standard input, so the namespace cannot outlive the test process. */
async function hold(scope: Scope, unshare: string[]) {
  const holder = scope.start([...unshare, 'sh', '-c', 'echo ready && exec cat']);
  await holder.printed(/ready/);
  return holder;
}

/** A network namespace with loopback up, and a mount namespace whose /sys shows it. */
export class Namespace {
  /** Without prefix lengths, in the order given to `join` or `Bridge.add`. */
  readonly addresses: string[] = [];
  private links = 0;

  private constructor(
    readonly scope: Scope,
    readonly pid: number,
  ) {}

  static async create(scope: Scope) {
    const prepare = ['sh', '-c', 'ip link set lo up && mount -t sysfs sysfs /sys && exec "$@"', 'sh'];
    const holder = await hold(scope, [...(await enterOwner(scope)), 'unshare', '--net', '--mount', ...prepare]);
    return new Namespace(scope, holder.pid);
  }

  /** The test's own. */
  static current(scope: Scope) {
    return new Namespace(scope, process.pid);
  }

  get address() {
    return this.addresses[0];
  }

  /** The argument vector that runs `argv` in here. */
  command(argv: string[], cwd = process.cwd()) {
    return ['nsenter', `--target=${this.pid}`, ...JOIN_USER, '--net', '--mount', '--', 'env', '-C', cwd, ...argv];
  }

  start(argv: string[], options?: ProgramOptions) {
    return this.scope.start(this.command(argv, options?.cwd), options);
  }

  run(argv: string[], options?: ProgramOptions) {
    return this.start(argv, options).succeeded();
  }

  /** Runs `ip` commands, each given without the word `ip`. */
  async ip(...commands: string[]) {
    await run(this.command(['sh', '-c', 'printf "%s\\n" "$@" | ip -batch -', 'sh', ...commands]));
  }

  /** Joins this namespace to another by a veth, and gives the two interface names (`eth0`, `eth1`, …). */
  async join(cidrs: string[], other: Namespace, otherCidrs: string[]) {
    const names = [`eth${this.links++}`, `eth${other.links++}`];
    await this.ip(`link add ${names[0]} type veth peer name ${names[1]} netns ${other.pid}`);
    await Promise.all([this.configure(names[0], cidrs), other.configure(names[1], otherCidrs)]);
    return names;
  }

  private configure(name: string, cidrs: string[]) {
    this.addresses.push(...cidrs.map((cidr) => cidr.split('/')[0]));
    const additions = cidrs.map((cidr) => `addr add ${cidr} dev ${name}${cidr.includes(':') ? ' nodad' : ''}`);
    return this.ip(...additions, `link set ${name} up`);
  }

  /** Whether a TCP socket listens on `port` in here. */
  listens(port: number) {
    const listening = new RegExp(`:${port.toString(16).toUpperCase().padStart(4, '0')} [0-9A-F:]+ 0A `);
    return ['tcp', 'tcp6'].some((table) => listening.test(readFileSync(`/proc/${this.pid}/net/${table}`, 'utf8')));
  }
}

/** Two namespaces on a veth: 10.77.0.1 and fd77::1, 10.77.0.2 and fd77::2. */
export async function namespacePair(scope: Scope) {
  const first = await Namespace.create(scope);
  const second = await Namespace.create(scope);
  await first.join(['10.77.0.1/24', 'fd77::1/64'], second, ['10.77.0.2/24', 'fd77::2/64']);
  return [first, second] as const;
}

/** A bridge in a namespace of its own. */
export class Bridge {
  private constructor(readonly namespace: Namespace) {}

  static async create(scope: Scope, ...cidrs: string[]) {
    const namespace = await Namespace.create(scope);
    const additions = cidrs.map((cidr) => `addr add ${cidr} dev br0`);
    await namespace.ip('link add br0 type bridge', ...additions, 'link set br0 up');
    namespace.addresses.push(...cidrs.map((cidr) => cidr.split('/')[0]));
    return new Bridge(namespace);
  }

  /** A new namespace whose `eth0` is on the bridge. */
  async add(...cidrs: string[]) {
    const member = await Namespace.create(this.namespace.scope);
    const [, port] = await member.join(cidrs, this.namespace, []);
    await this.namespace.ip(`link set ${port} master br0`);
    return member;
  }
}
