import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { built, type Program, pairWith, type Scope, type SitePair } from '../support/index.js';
import { Traffic } from '../traffic/index.js';

export const CASES = execFileSync(built('semantics'), ['list'], { encoding: 'utf8' }).trim().split('\n');

/** Keeps the semantics program running on both sites, and has it run one case at a time. */
export class SemanticsRunner {
  private readonly ends: Program[];
  private readonly directory: string;
  private runs = 0;

  constructor(
    scope: Scope,
    private readonly pair: SitePair,
  ) {
    this.directory = scope.directory();
    this.ends = [
      pair.client.start([built('semantics'), 'requester']),
      pair.server.start([built('semantics'), 'responder']),
    ];
  }

  async run(name: string) {
    if (!name.includes('another_tenant')) return this.runCase(name, '');
    const traffic = await Traffic.start(pairWith(this.pair, { tenant: 'bystander' }));
    await this.runCase(name, traffic.responder.stdout.split(/\s/)[1]);
    await traffic.advances();
    await traffic.finish();
  }

  private async runCase(name: string, foreignCard: string) {
    const socket = join(this.directory, String(this.runs++));
    for (const end of this.ends) {
      end.stdout = end.stderr = '';
      end.write(`${name} ${socket} ${foreignCard}\n`);
    }
    const ended = new RegExp(`ended ${socket} (.*)\n`);
    const outcomes = await Promise.all(this.ends.map(async (end) => (await end.printed(ended, 160_000))[1]));
    if (outcomes.every((outcome) => outcome === '0')) return;
    const [requester, responder] = this.ends;
    throw new Error(`requester (${outcomes[0]}): ${requester.stderr}\nresponder (${outcomes[1]}): ${responder.stderr}`);
  }
}
