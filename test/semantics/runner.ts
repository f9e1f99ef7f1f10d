import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import {
  built,
  eventually,
  type Program,
  pairWith,
  type Scope,
  type SitePair,
  type Steering,
} from '../support/index.js';
import { Traffic } from '../traffic/index.js';

export const CASES = execFileSync(built('semantics'), ['list'], { encoding: 'utf8' }).trim().split('\n');

function releaseOnceDirect(end: Program, steering: Steering) {
  end.child.stdout?.on('data', (lines: Buffer) => {
    for (const [, qpNum] of lines.toString().matchAll(/awaits (\d+)/g)) {
      eventually(() => steering.isDirect(Number(qpNum))).then(
        () => end.write('\n'),
        () => {
          end.stderr += `QP ${qpNum} never got a direct channel\n`;
          end.write('!');
        },
      );
    }
  });
}

/** Keeps the semantics program running on both sites, and has it run one case at a time. */
export class SemanticsRunner {
  private readonly ends: Program[];
  private readonly directory: string;
  private runs = 0;

  /** With `steering`, a case goes on only once each of its connections has been seen on a direct channel. */
  constructor(
    scope: Scope,
    private readonly pair: SitePair,
    steering?: Steering,
  ) {
    this.directory = scope.directory();
    const mode = steering ? ['direct'] : [];
    this.ends = [
      pair.client.start([built('semantics'), 'requester', ...mode]),
      pair.server.start([built('semantics'), 'responder', ...mode]),
    ];
    if (steering) for (const end of this.ends) releaseOnceDirect(end, steering);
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
