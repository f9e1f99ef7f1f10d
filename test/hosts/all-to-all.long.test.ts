import { expect, it } from 'vitest';
import { built, Cluster, needs } from '../support/index.js';
import { testScope } from '../support/vitest.js';

const RANKS = 8;

it.runIf(needs('userns', 'etcd'))('eight routers pass all-to-all traffic', { timeout: 300_000 }, async () => {
  const { routers } = await Cluster.start(testScope(), RANKS);
  const ranks = routers.map((router, rank) =>
    router.start(router.namespace, [built('all-to-all'), String(rank), String(RANKS)], {
      flags: ['--ip', `10.77.0.${rank + 1}`],
    }),
  );
  const allPrinted = (pattern: RegExp) => Promise.all(ranks.map((rank) => rank.printed(pattern, 120_000)));

  await allPrinted(/ready/);
  const cards = ranks.map(({ stdout }) => stdout.split('\n'));
  for (const [index, rank] of ranks.entries()) rank.write(cards.map((theirs) => `${theirs[index]}\n`).join(''));
  await allPrinted(/connected/);
  for (const rank of ranks) rank.write('send\n');
  await allPrinted(new RegExp(`checked ${RANKS}`));
  for (const rank of ranks) rank.write('end\n');
  await Promise.all(ranks.map((rank) => rank.succeeded()));
  for (const router of routers) expect(await router.metric('verbway_hosts')).toBe(RANKS);
});
