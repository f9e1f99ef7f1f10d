import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import { integer } from '../common/config-values.js';
import type { OfHost, TrafficView } from '../common/report-schemas.js';
import { parseDuration } from '../common/units.js';
import { ALL_HOSTS, answered, askAllHosts } from './all-hosts.js';
import { addConnectionOptions, connect } from './connection.js';
import { combineHosts, compareHosts, formatTop } from './top-view.js';

const CLEAR_SCREEN = '\x1b[H\x1b[2J';
/** The summary, the blank lines, and each table's heading and "more" line. */
const FIXED_LINES = 11;
const SHORTEST_INTERVAL_MS = 50;

export function define(command: Command): void {
  addConnectionOptions(command)
    .option('--interval <time>', 'time between screens', '1s')
    .option('-n, --count <n>', 'stop after this many (default: never on a terminal, else 1)')
    .option(...ALL_HOSTS)
    .action(async (given: { interval: string; count?: string; all?: boolean }) => {
      const { client, flags } = connect(command);
      const intervalMs = Math.max(SHORTEST_INTERVAL_MS, parseDuration(given.interval, '--interval', 's') / 1000);
      const live = process.stdout.isTTY && !flags.json;
      let remaining = given.count === undefined ? (live ? Infinity : 1) : integer(1, 1e9)(given.count, '--count');
      const read = async (): Promise<OfHost<TrafficView>[]> =>
        given.all ? askAllHosts(client, 'traffic') : [{ host: '', view: await client.get<TrafficView>('/v1/traffic') }];
      let before = await read();
      while (remaining > 0) {
        await sleep(intervalMs);
        const now = await read();
        const hosts = compareHosts(before, now);
        before = now;
        const view = given.all ? combineHosts(hosts) : hosts[0]?.view;
        if (!view) continue;
        const rows = live ? Math.max(1, Math.floor(((process.stdout.rows || 24) - FIXED_LINES) / 3)) : Infinity;
        console.log(flags.json ? JSON.stringify(view) : (live ? CLEAR_SCREEN : '') + formatTop(view, rows));
        answered(hosts);
        remaining--;
      }
    });
}
