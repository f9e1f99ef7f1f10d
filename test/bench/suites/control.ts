import { built } from '../../support/index.js';
import { connectionRate } from '../connections.js';
import { figuresOf, type Suite } from '../row.js';
import { containers } from '../sites.js';

const VERBS = [
  'register and deregister 4 KiB',
  'register and deregister 1 GiB',
  'ibv_query_port',
  'ibv_query_gid',
  'create and destroy a QP',
];

export default (async (scope) => {
  const pair = await containers(scope);
  const figure = figuresOf(async () => {
    const lines = [...(await pair.client.run([built('control-cost')])).matchAll(/^(.+): (\S+) (\S+)$/gm)];
    return Object.fromEntries(
      lines.flatMap(([, name, median, p99]) => [
        [name, Number(median)],
        [`${name}, p99`, Number(p99)],
      ]),
    );
  });
  return [
    ...VERBS.flatMap((name) => [name, `${name}, p99`]).map((name) => ({ probe: figure(name, name, 'µs') })),
    { probe: connectionRate(pair) },
  ];
}) satisfies Suite;
