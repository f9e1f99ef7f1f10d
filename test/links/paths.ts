/** Makes the path between two routers slow, long or lossy. */
import { built, JOIN_USER, type Namespace, type Router, type Scope } from '../support/index.js';

/** Where `Cluster` has a router listen. */
export const routerAddress = (index: number) => `10.78.0.${index + 1}`;

/** Limits what leaves each router, behind a queue of 50 ms, until the scope ends. */
export async function limitRate(scope: Scope, routers: Router[], rate: string) {
  const tc = ({ namespace }: Router, words: string) => namespace.run(['tc', 'qdisc', ...words.split(' ')]);
  for (const router of routers) {
    await tc(router, `add dev eth1 root tbf rate ${rate} burst 32kb latency 50ms`);
    scope.defer(() => tc(router, 'del dev eth1 root'));
  }
}

export interface Wire {
  roundTripMs: number;
  /** The share of packets, 0 to 1. */
  loss?: number;
  mtu?: number;
}

/** Sends all traffic between the first two routers through long-wire.c, until the scope ends. */
export async function lengthen(scope: Scope, routers: Router[], { roundTripMs, loss = 0, mtu = 1500 }: Wire) {
  const ends: Namespace[] = routers.slice(0, 2).map(({ namespace }) => namespace);
  const enter = ['nsenter', `--target=${ends[0].pid}`, ...JOIN_USER, '--net', '--'];
  const wire = scope.start([...enter, built('long-wire'), ...ends.map(({ pid }) => String(pid))]);
  await wire.printed(/ready/);
  wire.write(`${roundTripMs} ${loss}\n`);
  await wire.printed(/set/);
  for (const end of ends) await end.ip(`link set wire up mtu ${mtu} txqueuelen 10000`);
  for (const [index, end] of ends.entries()) {
    await end.ip(`route add ${routerAddress(1 - index)} dev wire src ${routerAddress(index)}`);
  }
}
