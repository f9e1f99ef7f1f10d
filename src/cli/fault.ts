import { Argument, type Command } from 'commander';
import { invalidField, quote } from '../common/errors.js';
import type { Faults } from '../common/report-schemas.js';
import { route } from '../common/rest-client.js';
import { parseDuration } from '../common/units.js';
import { addConnectionOptions, connect } from './connection.js';
import { formatTable, print } from './output.js';

/** A bare 1 could mean 1% or everything, so the sign is needed. */
function parseShare(text: string): number {
  const percent = text === '0' ? 0 : Number(/^(\d+(?:\.\d+)?) ?%$/.exec(text)?.[1]);
  if (percent <= 100) return percent / 100;
  throw invalidField('loss', `${quote(text)} is not a percentage from 0% to 100%, such as 2.5%`);
}

function formatFaults(faults: Faults): string {
  return formatTable([faults], {
    PORT: ({ portDown }) => (portDown ? 'down' : 'up'),
    DELAY: ({ delayMicroseconds = 0 }) => `${delayMicroseconds / 1000}ms`,
    'DATAGRAM LOSS': ({ datagramLoss = 0 }) => `${Number((datagramLoss * 100).toFixed(4))}%`,
  });
}

export function define(command: Command): void {
  async function request(method: string, endpoint: string, faults?: Faults): Promise<void> {
    const { client, flags } = connect(command);
    print(
      flags,
      (await client.send<Faults>(method, route`/v1/endpoints/${endpoint}/faults`, faults)).body,
      formatFaults,
    );
  }

  addConnectionOptions(command);

  command
    .command('show <endpoint>')
    .description("show an endpoint's injected faults")
    .action((endpoint: string) => request('GET', endpoint));

  command
    .command('qp <endpoint> <number>')
    .description('put a queue pair into the error state')
    .action(async (endpoint: string, qpNum: string) => {
      const { client, flags } = connect(command);
      await client.send('POST', route`/v1/endpoints/${endpoint}/qps/${qpNum}/error`);
      print(flags, { endpoint, qpNum: Number(qpNum), state: 'ERR' }, () => `QP ${qpNum} is in the error state`);
    });

  command
    .command('port <endpoint>')
    .addArgument(new Argument('<state>').choices(['down', 'up']))
    .description("take an endpoint's port down or up, with the events")
    .action((endpoint: string, state: string) => request('PATCH', endpoint, { portDown: state === 'down' }));

  command
    .command('delay <endpoint> <time>')
    .description('delay all that an endpoint sends, by 500us or 20ms, say')
    .action((endpoint: string, time: string) =>
      request('PATCH', endpoint, { delayMicroseconds: parseDuration(time, 'delay') }),
    );

  command
    .command('loss <endpoint> <percent>')
    .description('lose a share of the UD datagrams that an endpoint sends, such as 5%')
    .action((endpoint: string, share: string) => request('PATCH', endpoint, { datagramLoss: parseShare(share) }));

  command
    .command('clear <endpoint>')
    .description("remove an endpoint's injected faults")
    .action((endpoint: string) => request('PUT', endpoint, {}));
}
