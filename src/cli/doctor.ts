import type { Command } from 'commander';
import { checkContainerFiles } from '../../agent/cdi/checks.js';
import { errnoOf, hasCode, invalidField } from '../common/errors.js';
import { fault, warning } from '../common/findings.js';
import { resolveRunDir } from '../common/paths.js';
import type { Finding, StatusView } from '../common/report-schemas.js';
import { type RestClient, RouterUnreachableError, route } from '../common/rest-client.js';
import { checkVariables } from '../common/variables.js';
import { VERSION } from '../common/version.js';
import { addConnectionOptions, connect } from './connection.js';
import { checkHost } from './host-checks.js';
import { print, printable } from './output.js';

const MARKS = { ok: 'ok   ', warning: 'WARN ', fault: 'FAULT' };

function formatFinding({ subject, outcome, detail, fix }: Finding): string {
  const line = `${MARKS[outcome]}  ${printable(`${subject}: ${detail}`)}`;
  return fix === undefined ? line : `${line}\n       fix: ${printable(fix)}`;
}

async function checkRouter(client: RestClient, runDir: string | undefined): Promise<Finding[]> {
  try {
    // A tenant's own token gets that tenant's checks alone.
    const { version } = await client.get<StatusView>('/v1/status').catch((error: unknown) => {
      if (hasCode(error, 'forbidden')) return { version: VERSION };
      throw error;
    });
    const skew = warning(
      'version',
      `this command is ${VERSION}, the router ${version}`,
      'drain and restart the router',
    );
    const files = runDir === undefined ? [] : await checkContainerFiles(runDir);
    return [...(version === VERSION ? [] : [skew]), ...files, ...(await client.get<Finding[]>('/v1/checks'))];
  } catch (error) {
    if (!(error instanceof RouterUnreachableError)) throw error;
    const fix =
      errnoOf(error.cause) === 'EACCES'
        ? "run this as the router's user"
        : 'start one with "verbway router", or name another with --run-dir or --url';
    return [fault('router', `nothing answers at ${client.where} (${errnoOf(error.cause) ?? error.message})`, fix)];
  }
}

export function define(command: Command): void {
  addConnectionOptions(command)
    .argument('[endpoint]', 'check this endpoint and its wiring')
    .argument('[target]', 'check whether the endpoint can reach this one; each is an id, a name, an IP or TENANT/IP')
    .option(
      '--nic [host]',
      "send checked traffic through the host's RDMA devices, to themselves and to this or the next router",
    )
    .action(async (from?: string, to?: string) => {
      const { client, flags } = connect(command);
      let findings: Finding[];
      const { nic } = command.opts<{ nic?: string | true }>();
      if (nic && from !== undefined) throw invalidField('--nic', 'checks the host, so give no endpoint with it');
      if (nic)
        findings = (await client.send<Finding[]>('POST', '/v1/checks/nic', nic === true ? {} : { host: nic })).body;
      else if (from === undefined)
        findings = [
          ...checkVariables(process.env),
          ...(flags.url ? [] : checkHost()),
          ...(await checkRouter(client, flags.url ? undefined : resolveRunDir(flags.runDir))),
        ];
      else if (to === undefined) findings = await client.get(route`/v1/endpoints/${from}/checks`);
      else findings = await client.get(route`/v1/reachability?from=${from}&to=${to}`);
      print(flags, findings, () => findings.map(formatFinding).join('\n'));
      if (findings.some(({ outcome }) => outcome === 'fault')) process.exitCode = 1;
    });
}
