import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Argument, type Command, Option } from 'commander';
import { HOOK_STEPS } from '../../agent/cdi/hooks.js';
import { jsonText, SPEC_DIRECTORY, type Spec, writeAtomically } from '../../agent/cdi/spec.js';
import { VIRTUAL_KIND, virtualSpec } from '../../agent/cdi/virtual-spec.js';
import { integer } from '../common/config-values.js';
import { quote, VerbwayError } from '../common/errors.js';
import { resolveRunDir } from '../common/paths.js';
import { RestClient } from '../common/rest-client.js';
import { addEndpointOptions, type EndpointFlags, endpointOf } from './endpoint-options.js';

interface Flags {
  runDir?: string;
  passthrough?: boolean;
  root?: string;
  output?: string;
  json?: boolean;
  wait?: number;
}

const VIRTUAL_FILE = join(SPEC_DIRECTORY, 'verbway.json');
const PASSTHROUGH_FILE = join(SPEC_DIRECTORY, 'verbway-host.json');

async function currentSpec(flags: Flags): Promise<Spec> {
  if (!flags.passthrough) {
    if (flags.root) throw new VerbwayError('invalid', '--root goes with --passthrough');
    return virtualSpec(resolveRunDir(flags.runDir));
  }
  const { passthroughSpec } = await import('../../agent/cdi/passthrough/spec.js');
  const { spec, warnings } = passthroughSpec(resolve(flags.root ?? '/'));
  for (const warning of warnings) console.error(`verbway: warning: ${warning}`);
  return spec;
}

async function waitForRouter(runDir: string, seconds: number): Promise<void> {
  const deadline = performance.now() + seconds * 1000;
  while (!(await new RestClient({ runDir }).isReady()) && performance.now() < deadline) await sleep(100);
}

async function generate(flags: Flags): Promise<void> {
  if (flags.wait && !flags.passthrough) await waitForRouter(resolveRunDir(flags.runDir), flags.wait);
  const spec = await currentSpec(flags);
  if (flags.output === '-' || flags.output === '/dev/stdout') return void process.stdout.write(jsonText(spec));
  const path = resolve(flags.output ?? (flags.passthrough ? PASSTHROUGH_FILE : VIRTUAL_FILE));
  if (!/\.(json|yaml)$/.test(path)) {
    throw new VerbwayError('invalid', `runtimes read only .json and .yaml files, not ${quote(path)}`);
  }
  await writeAtomically(path, jsonText(spec));
  if (!flags.passthrough)
    await (await import('../../agent/cdi/follow.js')).followFile(resolveRunDir(flags.runDir), path);
  console.log(`wrote ${path}: ${spec.kind} has ${spec.devices.length} device${spec.devices.length > 1 ? 's' : ''}`);
}

async function list(flags: Flags): Promise<void> {
  const { kind, devices } = await currentSpec(flags);
  const names = devices.map(({ name }) => `${kind}=${name}`);
  console.log(flags.json ? JSON.stringify(names) : names.join('\n'));
}

async function validate(file: string | undefined, flags: Flags): Promise<void> {
  const { differences, readSpec } = await import('../../agent/cdi/validate.js');
  const { PASSTHROUGH_KIND } = await import('../../agent/cdi/passthrough/spec.js');
  const paths = file ? [file] : [VIRTUAL_FILE, PASSTHROUGH_FILE].filter((path) => existsSync(path));
  if (paths.length === 0)
    throw new VerbwayError('not-found', `no spec in ${SPEC_DIRECTORY}: run "verbway cdi generate"`);
  for (const path of paths) {
    const written = await readSpec(path);
    const passthrough = written.kind === PASSTHROUGH_KIND;
    if (!passthrough && written.kind !== VIRTUAL_KIND) {
      throw new VerbwayError('invalid', `${path} is not Verbway's: its kind is ${quote(written.kind)}`);
    }
    const found = differences(
      written,
      await currentSpec(passthrough ? { ...flags, passthrough } : { runDir: flags.runDir }),
    );
    if (found.length > 0) process.exitCode = 1;
    const verdict = found.length > 0 ? 'is out of date; generate it again:' : 'matches the host';
    console.log([`${path} ${verdict}`, ...found].join('\n  '));
  }
}

async function bundle(directory: string, flags: Flags & EndpointFlags & { runtime: 'runsc' | 'runc' }): Promise<void> {
  const { wireBundle } = await import('../../agent/cdi/bundle.js');
  await wireBundle({
    directory,
    runDir: resolveRunDir(flags.runDir),
    endpoint: endpointOf(flags),
    runtime: flags.runtime,
  });
}

export function define(cdi: Command): void {
  const add = (name: string, description: string, hidden = false): Command =>
    cdi.command(name, { hidden }).description(description).option('--run-dir <dir>', 'the router to use');
  const root = (): Option => new Option('--root <dir>', "for pass-through: where the host's / is mounted");
  const passthrough = (): Option => new Option('--passthrough', "the host's real devices, for trusted workloads");

  add('generate', 'write a spec for podman and Docker; the router keeps it up to date')
    .option('--output <file>', `where to write, or - (default: in ${SPEC_DIRECTORY})`)
    .option('--wait <seconds>', 'wait this long for the router to start', (text) => integer(0, 3600)(text, '--wait'))
    .addOption(passthrough())
    .addOption(root())
    .action(generate);
  add('list', 'print the names that --device takes')
    .addOption(passthrough())
    .addOption(root())
    .option('--json', 'print JSON')
    .action(list);
  add('validate', 'check that a spec still matches the host').argument('[file]').addOption(root()).action(validate);
  addEndpointOptions(add('bundle', "edit an OCI bundle's config.json, for one run under gVisor or without CDI"))
    .argument('<dir>')
    .addOption(new Option('--runtime <name>', 'what will run it').choices(['runsc', 'runc']).default('runsc'))
    .action(bundle);
  // Containers that version 0.1 started call this as they stop.
  add('hook', 'run by the container runtime', true)
    .addArgument(new Argument('<step>').choices(Object.keys(HOOK_STEPS)))
    .argument('[subject]', '', '')
    .action((step: keyof typeof HOOK_STEPS, subject: string, flags: Flags) =>
      HOOK_STEPS[step](resolveRunDir(flags.runDir), subject),
    );
}
