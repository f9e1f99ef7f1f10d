import { Command } from 'commander';
import { errnoOf, VerbwayError } from '../common/errors.js';
import { printWarnings } from '../common/findings.js';
import { checkVariables } from '../common/variables.js';
import { VERSION } from '../common/version.js';
import { checkFlags } from './flag-checks.js';

/** Each name is a module in this folder. Only the one that is asked for is loaded, to keep start-up short. */
const COMMANDS = {
  run: 'run a program with an RDMA device',
  router: "serve this host's virtual devices",
  tenant: 'list and change tenants',
  endpoint: "list, inspect and change this router's endpoints",
  grant: "let this host's users give their rootless containers a tenant",
  state: 'export or import tenants and named endpoints',
  status: 'show this router, or every router',
  top: 'watch tenants and connections',
  capture: "write an endpoint's traffic as RoCE v2, for Wireshark and tshark",
  doctor: 'check the set-up, or why one endpoint cannot reach another',
  drain: 'refuse new clients, and wait for those that a restart would harm',
  restart: 'replace the router with what is installed now, under running programs',
  fault: 'inject faults, to test RDMA software',
  cluster: 'set up a cluster of routers',
  cdi: 'give containers the device through CDI',
  agent: 'serve the kubelet device plugin',
};

interface CommandModule {
  define(command: Command): void;
}

const program = new Command('verbway')
  .description('An RDMA device for unprivileged containers')
  .version(VERSION)
  .enablePositionalOptions();

const requested = process.argv[process.argv[2] === 'help' ? 3 : 2];
for (const [name, summary] of Object.entries(COMMANDS)) {
  const command = program.command(name).description(summary);
  if (name === requested) ((await import(`./${name}.js`)) as CommandModule).define(command);
}
checkFlags(program);
// These two report them in their own form.
if (requested !== 'router' && requested !== 'doctor') printWarnings(checkVariables(process.env));

try {
  await program.parseAsync();
} catch (error) {
  const explainsItself = error instanceof VerbwayError || errnoOf(error)?.match(/^E[A-Z]+$/);
  console.error('verbway:', explainsItself ? (error as Error).message : error);
  process.exit(1);
}
