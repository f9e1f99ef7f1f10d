import type { Command } from 'commander';
import { integer } from '../common/config-values.js';

const readDays = (text: string): number => integer(1, 3650)(text, '--days');

export function define(cluster: Command): void {
  const lifetime = ['--days <N>', "how long the routers' certificate is valid", readDays, 365] as const;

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
}
