/** The flags with which an operator's command finds its router. */
import { readFileSync } from 'node:fs';
import { type Command, Option } from 'commander';
import { invalidField, quote } from '../common/errors.js';
import { printWarnings } from '../common/findings.js';
import { resolveRunDir } from '../common/paths.js';
import { RestClient } from '../common/rest-client.js';
import { checkSecretFile } from '../common/secret-files.js';

export interface ConnectionFlags {
  runDir?: string;
  url?: string;
  tokenFile?: string;
  caFile?: string;
  json?: boolean;
}

/** On a command with subcommands, the flags are accepted on either side of the subcommand's name. */
export function addConnectionOptions(command: Command): Command {
  return command
    .enablePositionalOptions(false)
    .configureHelp({ showGlobalOptions: true })
    .option('--run-dir <dir>', "the router's run directory (env: VERBWAY_RUN_DIR)")
    .addOption(new Option('--url <url>', 'a router that serves REST on TCP').env('VERBWAY_URL'))
    .option('--token-file <file>', 'a file that holds the bearer token for --url (or set VERBWAY_TOKEN)')
    .addOption(new Option('--ca-file <file>', 'the certificate to trust for --url').env('VERBWAY_CA_FILE'))
    .option('--json', 'print JSON, for scripts');
}

export function connect(command: Command): { client: RestClient; flags: ConnectionFlags } {
  const flags = command.optsWithGlobals<ConnectionFlags>();
  const urlIsFlag = command.getOptionValueSourceWithGlobals('url') === 'cli';
  if (!flags.url || (flags.runDir && !urlIsFlag)) {
    return { client: new RestClient({ runDir: resolveRunDir(flags.runDir) }), flags: { ...flags, url: undefined } };
  }
  if (!/^https?:\/\//.test(flags.url) || !URL.canParse(flags.url)) {
    throw invalidField('--url', `${quote(flags.url)} is not like https://HOST:PORT`);
  }
  if (flags.tokenFile) printWarnings(checkSecretFile(flags.tokenFile));
  const token = flags.tokenFile ? readFileSync(flags.tokenFile, 'utf8') : process.env.VERBWAY_TOKEN;
  const ca = flags.caFile ? readFileSync(flags.caFile) : undefined;
  return { client: new RestClient({ url: flags.url, token: token?.trim(), ca }), flags };
}
