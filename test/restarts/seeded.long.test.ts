/** Restarts at seeded moments, of either host's router and of both, under every kind of program at once. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { mpiHosts, SYSTEM_OPEN_MPI } from '../applications/mpi.js';
import { freshPort } from '../cm/shell.js';
import { Random } from '../hostile/random.js';
import { aided, listening } from '../programs/stock-aid.js';
import { FUZZ_SECONDS } from '../support/fuzz.js';
import {
  built,
  eventually,
  needs,
  type Program,
  pairWith,
  type Scope,
  type SitePair,
  twoHosts,
} from '../support/index.js';
import { testScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';
import { restart, WAYS } from './restart.js';

const RESTARTS = Number(process.env.VERBWAY_RESTARTS ?? (FUZZ_SECONDS > 0 ? 50 : 3));
const SEED = Number(process.env.VERBWAY_SEED ?? (FUZZ_SECONDS > 0 ? Date.now() % 2 ** 31 : 9));
const TIMEOUT_MS = 180_000 + RESTARTS * 20_000;
/** Its QPs give up after 200 ms of silence, unless they are told that it is a pause. */
const HASTY = 8;
/** Leaves the routers some of the CPUs. */
const PACE = { qos: { messageRate: 2000 } };

interface Workload {
  advances(): Promise<unknown>;
  finish(): Promise<unknown>;
}

async function streams(pair: SitePair): Promise<Workload> {
  const traffic = await Traffic.start(pair, { program: 'streams', timeout: HASTY });
  return { advances: () => traffic.advances(3), finish: () => traffic.finish() };
}

async function rping({ server, client }: SitePair): Promise<Workload> {
  const common = ['stdbuf', '-oL', 'rping', '-V', '-p', String(freshPort())];
  const listener = await listening(server.start(aided([...common, '-s', '-a', '0.0.0.0'])));
  const caller = client.start([...common, '-v', '-c', '-a', server.address]);
  const before = listener.output;
  return {
    advances() {
      caller.stdout = '';
      return caller.until('pinged on', () => caller.stdout.split('ping data').length > 3);
    },
    async finish() {
      expect([listener.status, listener.output, caller.status, caller.stderr]).toEqual([
        undefined,
        before,
        undefined,
        '',
      ]);
    },
  };
}

/** Makes and destroys objects all the while, so that restarts fall in the middle of commands. */
async function churn(pair: SitePair): Promise<Workload> {
  const keeper: Program = pair.server.start([built('keeper')]);
  await keeper.printed(/ready/);
  keeper.child.stdout?.on('data', () => keeper.write('\n'));
  keeper.write('\n');
  return {
    advances() {
      keeper.stdout = '';
      return keeper.printed(/round/);
    },
    async finish() {
      keeper.child.stdout?.removeAllListeners('data').resume();
      keeper.child.stdin?.end();
      await keeper.succeeded();
      expect(keeper.stderr).toBe('');
    },
  };
}

async function allReduce(scope: Scope, pair: SitePair): Promise<Workload> {
  const [rounds, stop] = ['rounds', 'stop'].map((name) => join(scope.directory(), name));
  writeFileSync(rounds, Buffer.alloc(8));
  const mpirun = await mpiHosts(scope, pair);
  const job = mpirun(SYSTEM_OPEN_MPI, [built('all-reduce-loop'), rounds, stop], 1, TIMEOUT_MS);
  job.catch(() => {});
  const count = () => readFileSync(rounds).readUInt32LE();
  return {
    advances() {
      const goal = count() + 3;
      return Promise.race([job, eventually(() => count() >= goal, 120_000)]);
    },
    async finish() {
      writeFileSync(stop, '');
      expect((await job).trim().split('\n').sort()).toEqual(['rank 0 of 2 is right', 'rank 1 of 2 is right']);
    },
  };
}

it.runIf(needs('root', 'etcd', 'rping', 'mpirun', built('all-reduce-loop')))(
  `no program notices ${RESTARTS} restarts (VERBWAY_SEED=${SEED})`,
  async () => {
    const scope = testScope();
    // On a busy machine a router may take longer to start than the default lease lasts.
    const hosts = await twoHosts(scope, { args: ['--lease-seconds', '60'] });
    const tenant = async (name: string) => {
      await hosts.routers[0].api('PUT', `/v1/tenants/${name}`, PACE);
      return pairWith(hosts, { tenant: name });
    };
    const pairs = await Promise.all(['streams', 'rping', 'churn', 'mpi'].map(tenant));
    const workloads = await Promise.all([
      streams(pairs[0]),
      rping(pairs[1]),
      churn(pairs[2]),
      allReduce(scope, pairs[3]),
    ]);
    const allAdvance = () => Promise.all(workloads.map((workload) => workload.advances()));
    await allAdvance();

    const random = new Random(SEED);
    const victims = [[hosts.routers[0]], [hosts.routers[1]], hosts.routers];
    for (let count = 0; count < RESTARTS; count++) {
      const restartSoon = async (router: (typeof hosts.routers)[number], index: number) => {
        const [way, delayMs] = [
          count < WAYS.length ? WAYS[(count + index) % WAYS.length] : random.pick(WAYS),
          random.below(200),
        ];
        await sleep(delayMs);
        await restart(router, way);
      };
      await Promise.all(victims[count % victims.length].map(restartSoon));
      // Otherwise the next one may come while processes are still returning.
      if (count < WAYS.length || count === RESTARTS - 1 || random.below(2) === 0) await allAdvance();
    }
    await Promise.all(workloads.map((workload) => workload.finish()));
  },
  TIMEOUT_MS,
);
