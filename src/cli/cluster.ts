import type { Command } from 'commander';
import { host, integer, listOf } from '../common/config-values.js';

const readDays = (text: string): number => integer(1, 3650)(text, '--days');

export function define(cluster: Command): void {
  const lifetime = ['--days <N>', 'how long the certificates are valid', readDays, 365] as const;

  cluster
    .command('init <DIR>')
    .description("make a certificate authority and the routers' certificate, for --tls-dir")
    .option(...lifetime)
    .action(async (directory: string, { days }: { days: number }) => {
      const { initCluster } = await import('./cluster-certificates.js');
      const expiry = await initCluster(directory, days);
      console.log(`Wrote ca.crt, tls.crt and tls.key to ${directory}, valid until ${expiry.toISOString()}.`);
      console.log('Copy these three to each host, for --tls-dir. Keep ca.key to yourself: renewing needs it.');
    });

  cluster
    .command('renew <DIR>')
    .description('replace tls.crt and tls.key, signed with the ca.key in DIR')
    .option(...lifetime)
    .action(async (directory: string, { days }: { days: number }) => {
      const { renewCluster } = await import('./cluster-certificates.js');
      const expiry = await renewCluster(directory, days);
      console.log(`Wrote tls.crt and tls.key to ${directory}, valid until ${expiry.toISOString()}.`);
      console.log('Copy both to each host. Routers pick them up without a restart.');
    });

  cluster
    .command('etcd <DIR> <HOST...>')
    .description("make or renew the certificates of etcd's members, at these addresses or names, and of its clients")
    .option(...lifetime)
    .action(async (directory: string, hosts: string[], { days }: { days: number }) => {
      const { issueForEtcd } = await import('./cluster-certificates.js');
      const expiry = await issueForEtcd(directory, listOf(host)(hosts, 'HOST'), days);
      console.log(`Wrote member/ and client/ to ${directory}, valid until ${expiry.toISOString()}.`);
      console.log("Copy member/ to each of etcd's hosts, and client/ to each router's, for --etcd-tls-dir.");
      console.log('Keep ca.key to yourself: renewing needs it.');
    });
}
