import assert from 'node:assert/strict';
import { built, type Program, type SitePair } from '../support/index.js';

export interface TrafficOptions {
  /** The QP's `timeout` attribute: 4.096 µs × 2^timeout for each of eight tries. The default is 18. */
  timeout?: number;
  /** Another program that speaks console.h. */
  program?: string;
  /** Its further arguments. */
  args?: string[];
}

/** Runs checked-traffic.c: the client's site requests, the server's responds. */
export class Traffic {
  private constructor(
    readonly requester: Program,
    readonly responder: Program,
  ) {}

  /** Resolves once a first round has passed. */
  static async start(pair: SitePair, options: TrafficOptions = {}) {
    const binary = built(options.program ?? 'checked-traffic');
    const timeout = String(options.timeout ?? 0);
    const responder = pair.server.start([binary, 'responder', timeout, ...(options.args ?? [])]);
    const requester = pair.client.start([binary, 'requester', timeout, ...(options.args ?? [])]);
    const cards = await Promise.all([responder, requester].map((end) => end.printed(/card (\w+\n)/, 120_000)));
    responder.write(cards[1][1]);
    await responder.printed(/connected/);
    requester.write(cards[0][1]);
    const traffic = new Traffic(requester, responder);
    await traffic.advances();
    return traffic;
  }

  /** Rounds and payload bytes that have been checked so far; updated every 20 ms. */
  get progress() {
    const reports = [...this.requester.stdout.slice(-400).matchAll(/rounds (\d+) bytes (\d+)\n/g)];
    const [, rounds = 0, bytes = 0] = reports.at(-1) ?? [];
    return { rounds: Number(rounds), bytes: Number(bytes) };
  }

  /** Waits for further rounds. */
  async advances(rounds = 1) {
    const goal = this.progress.rounds + rounds;
    await this.requester.until(`reached round ${goal}`, () => this.progress.rounds >= goal, 60_000);
  }

  /** Stops the traffic, checks that both ends saw the same rounds and no fault or other event, and gives their number. */
  async finish(events: string[] = []) {
    this.requester.write('stop\n');
    const sent = (await this.requester.succeeded()).match(/total (\d+)/)?.[1];
    this.responder.write('\n');
    const received = (await this.responder.succeeded()).match(/total (\d+)/)?.[1];
    assert.equal(received, sent);
    assert.deepEqual((this.requester.stdout + this.responder.stdout).match(/(?<=^event: ).*/gm) ?? [], events);
    return Number(sent);
  }

  /** Waits for the requester's error completion, and gives its status as `ibv_wc_status_str` words it. */
  async failure() {
    const [, status] = await this.requester.printed(/failed: (.*)\n/, 60_000);
    await this.responder.stop();
    return status;
  }
}
