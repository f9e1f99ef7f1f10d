import { join } from 'node:path';
import type { Command } from 'commander';
import { host, integer, listOf, text } from '../common/config-values.js';
import { invalidField, quote } from '../common/errors.js';
import { escapeHostId } from '../common/router-names.js';
import type { Issued } from './cluster-certificates.js';

const MAX_FOLDER_NAME = 255;

const readDays = (value: string): number => integer(1, 3650)(value, '--days');
const load = (): Promise<typeof import('./cluster-certificates.js')> => import('./cluster-certificates.js');

function readHostIds(values: string[]): string[] {
  const ids = listOf(text)(values, 'HOST');
  const long = ids.find((id) => escapeHostId(id).length > MAX_FOLDER_NAME);
  if (long) throw invalidField('HOST', `${quote(long)} is too long for a folder's name`);
  return ids;
}

function report(issued: Issued[], advice: string): void {
  for (const { folder, expiry } of issued) console.log(`Wrote ${folder}, valid until ${expiry.toISOString()}.`);
  console.log(advice);
}

export function define(cluster: Command): void {
  const lifetime = ['--days <N>', 'how long the certificates are valid', readDays, 365] as const;
  const copyEach =
    'Copy each folder to its own host only. Keep the rest of the directory, ca.key above all, to yourself.';

  cluster
    .command('init <DIR> [HOST...]')
    .description("make the routers' certificate authority, and a certificate for each of these host ids")
    .option(...lifetime)
    .action(async (directory: string, hosts: string[], { days }: { days: number }) => {
      const issued = await (await load()).initCluster(directory, readHostIds(hosts), days);
      const next = `Give each router a certificate with "verbway cluster issue ${directory} HOST...".`;
      console.log(`Wrote ca.crt and ca.key to ${directory}.`);
      report(issued, issued.length > 0 ? copyEach : next);
    });

  cluster
    .command('issue <DIR> <HOST...>')
    .description("give each of these host ids a new certificate, from the routers' authority or from etcd's")
    .option(...lifetime)
    .action(async (directory: string, hosts: string[], { days }: { days: number }) => {
      report(await (await load()).issueForHosts(directory, readHostIds(hosts), days), copyEach);
    });

  cluster
    .command('renew <DIR>')
    .description('give every host in DIR a new certificate')
    .option(...lifetime)
    .action(async (directory: string, { days }: { days: number }) => {
      const issued = await (await load()).renewCluster(directory, days);
      report(issued, 'Copy each folder to its own host only. Routers pick the files up without a restart.');
    });

  cluster
    .command('revoke <DIR> <HOST...>')
    .description('withdraw every certificate that these hosts have had from DIR')
    .action(async (directory: string, hosts: string[]) => {
      const { count, forEtcd } = await (await load()).revokeHosts(directory, readHostIds(hosts));
      console.log(`Added ${count} certificate${count === 1 ? '' : 's'} to ${join(directory, 'ca.crl')}.`);
      console.log(
        forEtcd
          ? "Copy it to each of etcd's members and restart them in turn: etcd checks only new connections."
          : 'Copy it into the --tls-dir of every other router, which then drops those hosts.',
      );
    });

  cluster
    .command('etcd <DIR> <HOST...>')
    .description("make or renew the certificate of etcd's members, at these addresses or names")
    .option(...lifetime)
    .action(async (directory: string, hosts: string[], { days }: { days: number }) => {
      const issued = await (await load()).issueForEtcd(directory, listOf(host)(hosts, 'HOST'), days);
      const clients = `"verbway cluster issue ${directory} HOST..." makes each router's, for --etcd-tls-dir`;
      report([issued], `Copy it to each of etcd's hosts. ${clients}. Keep ca.key to yourself.`);
    });
}
