import { availableParallelism, hostname } from 'node:os';
import * as read from './config-values.js';
import { invalidField, quote, VerbwayError } from './errors.js';
import { defaultRunDir, defaultStateDir } from './paths.js';
import { suggestKey } from './spelling.js';

interface Setting<T> {
  read: read.ValueReader<T>;
  /** What `--help` shows after the flag. A switch has none. */
  placeholder: string;
  help: string;
  fallback: T;
}

function optional<T>(reader: read.ValueReader<T>, placeholder: string, help: string): Setting<T | undefined> {
  return { read: reader, placeholder, help, fallback: undefined };
}

function preset<T>(reader: read.ValueReader<T>, placeholder: string, help: string, fallback: NoInfer<T>): Setting<T> {
  return { read: reader, placeholder, help, fallback };
}

/** The other CPUs are for the programs, which spin. */
const ENGINE_THREADS = Math.min(Math.ceil(availableParallelism() / 4), 8);

const port = read.integer(0, 65535);

/** The router's settings. A line here makes `runDir` in the file, `--run-dir` and `VERBWAY_RUN_DIR`. */
export const SETTINGS = {
  runDir: optional(read.path, 'DIR', 'directory for the sockets'),
  stateDir: optional(read.path, 'DIR', 'directory for tenants and named endpoints'),
  hostId: optional(read.text, 'NAME', "this router's name in the cluster"),
  logLevel: preset(read.oneOf('debug', 'info', 'warn', 'error', 'silent'), 'LEVEL', 'least level to log', 'info'),
  exitWhenIdle: preset(read.boolean, '', 'exit after the last endpoint has gone', false),

  tenantDefaults: optional(read.path, 'FILE', 'YAML file with the settings that a new tenant starts from'),
  tenantCreation: preset(read.oneOf('on-use', 'declared'), 'on-use|declared', 'how tenants come to be', 'on-use'),
  networkPolicy: preset(read.oneOf('enforce', 'ignore'), 'enforce|ignore', "Kubernetes' NetworkPolicies", 'enforce'),

  api: optional(read.listenAddress, 'HOST:PORT', 'also serve REST on TCP'),
  apiTokenFile: optional(read.path, 'FILE', 'bearer tokens for REST on TCP'),
  apiTlsDir: optional(read.path, 'DIR', 'serve REST on TCP with the tls.crt and tls.key in DIR'),
  metricsEndpoints: preset(read.integer(0, 8192), 'N', 'most endpoints with metrics of their own', 256),

  backend: preset(read.oneOf('soft', 'verbs'), 'soft|verbs', 'verbs adds RDMA links and the NIC path', 'soft'),
  device: optional(
    read.listOf(read.text),
    'NAME',
    'an RDMA device of the host, for the verbs backend; repeat it for more',
  ),
  gidIndex: optional(read.integer(0, 255), 'N', "the host's GID index, for the verbs backend"),
  rdmaDscp: optional(read.integer(0, 63), 'N', "the DSCP of traffic on the host's devices, for tenants that set none"),
  serviceLevel: optional(read.integer(0, 15), 'N', "the service level of traffic on the host's devices"),
  partition: optional(read.partitionKey, 'PKEY', "the InfiniBand partition of traffic on the host's devices"),
  engineThreads: preset(
    read.integer(1, 64),
    'N',
    'data-plane threads; one for every four CPUs, up to 8',
    ENGINE_THREADS,
  ),
  busyPoll: optional(read.cpuList, 'CPUS', 'dedicate these cores to the engine, one thread each'),
  maxSharedBytes: optional(
    read.size,
    'SIZE',
    "most shared memory for all tenants (default: 3/4 of the router's memory)",
  ),
  pendingTimeout: preset(read.integer(1, 600), 'SECONDS', 'how long opening an unbound device waits', 30),
  connectTimeout: preset(read.integer(1, 600), 'SECONDS', 'how long rdma_connect waits for an answer', 30),
  restartTimeout: preset(read.integer(0, 3600), 'SECONDS', 'how long programs wait for the next router', 120),

  store: preset(read.oneOf('file', 'etcd', 'kubernetes'), 'file|etcd|kubernetes', 'where tenants live', 'file'),
  etcd: optional(read.listOf(read.text), 'URL', "etcd's client URLs, separated by commas"),
  etcdTlsDir: optional(read.path, 'DIR', 'ca.crt, tls.crt and tls.key for talking to etcd'),
  etcdHistorySeconds: preset(read.integer(0, 86_400), 'SECONDS', "compact etcd's older history; 0 never does", 300),
  leaseSeconds: preset(read.integer(2, 300), 'SECONDS', "how long a silent router's addresses stay published", 10),
  advertise: optional(read.ip, 'IP', 'the address at which other routers reach this one'),
  tlsDir: optional(read.path, 'DIR', "this router's ca.crt, tls.crt and tls.key, for talking to others"),
  refusedHosts: optional(read.path, 'FILE', 'a list of the host ids that this router never talks to'),
  peerPort: preset(port, 'PORT', "port for other routers' control calls", 7471),
  linkPort: preset(port, 'PORT', "port for other routers' data", 7472),
  linkSecurity: preset(read.oneOf('tls', 'none'), 'tls|none', "none sends other routers' data in the clear", 'tls'),
};

export type SettingName = keyof typeof SETTINGS;
type SettingValues = { [Name in SettingName]: (typeof SETTINGS)[Name]['fallback'] };
export type RouterConfig = Readonly<SettingValues & { runDir: string; stateDir: string; hostId: string }>;

export const SETTING_NAMES = Object.keys(SETTINGS) as SettingName[];

export function flagOf(name: string): string {
  return `--${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
}

export function variableOf(name: string): string {
  return `VERBWAY_${name.replace(/[A-Z]/g, '_$&').toUpperCase()}`;
}

/** A file may spell a key as the flag does (`run-dir`) or as the variable does (`run_dir`). */
function settingNamed(key: string): SettingName | undefined {
  const bare = key.replace(/[-_]/g, '').toLowerCase();
  return SETTING_NAMES.find((name) => name.toLowerCase() === bare);
}

async function readConfigFile(file: string): Promise<Map<SettingName, unknown>> {
  const { isMapping, readDocuments } = await import('./yaml-file.js');
  const values = new Map<SettingName, unknown>();
  for (const document of await readDocuments(file)) {
    if (!isMapping(document)) throw new VerbwayError('invalid', `${file}: expected "key: value" lines`);
    for (const [key, value] of Object.entries(document)) {
      const name = settingNamed(key);
      if (!name) throw invalidField(file, `unknown key ${quote(key)}; ${suggestKey(key, SETTING_NAMES)}`);
      if (values.has(name)) throw invalidField(file, `${name} is set twice`);
      values.set(name, value);
    }
  }
  // It may be all that a failed template left, and the defaults would drop the host out of its cluster.
  if (values.size === 0) throw invalidField(file, 'holds no setting: add one, or do not name the file');
  return values;
}

/** A blank is often a variable that expanded to nothing, so it does not stand for the default. */
function readFirst<T>(reader: read.ValueReader<T>, sources: [name: string, value: unknown][]): T | undefined {
  const [source, value] = sources.find(([, candidate]) => candidate !== undefined) ?? [];
  if (source === undefined) return undefined;
  if (String(value ?? '').trim() === '') throw invalidField(source, 'is blank: give it a value, or remove it');
  return reader(value, source);
}

/** Flags beat `VERBWAY_*` variables, which beat the config file. */
export async function loadConfig(
  flags: Partial<Record<SettingName | 'config', unknown>> = {},
  env: NodeJS.ProcessEnv = process.env,
): Promise<RouterConfig> {
  const file = readFirst(read.text, [
    ['--config', flags.config],
    ['VERBWAY_CONFIG', env.VERBWAY_CONFIG],
  ]);
  const fromFile = file === undefined ? undefined : await readConfigFile(file);
  const given = (name: SettingName): unknown =>
    readFirst<unknown>(SETTINGS[name].read, [
      [flagOf(name), flags[name]],
      [variableOf(name), env[variableOf(name)]],
      [`${file}: ${name}`, fromFile?.get(name)],
    ]);

  const entries = SETTING_NAMES.map((name) => [name, given(name) ?? SETTINGS[name].fallback]);
  const values = Object.fromEntries(entries) as SettingValues;
  if (values.etcd && !given('store')) throw invalidField('--etcd', 'needs --store etcd, as the default store is files');
  const runDir = values.runDir ?? defaultRunDir(env);
  return {
    ...values,
    runDir,
    stateDir: values.stateDir ?? defaultStateDir(runDir, env),
    hostId: values.hostId ?? values.advertise ?? hostname(),
  };
}
