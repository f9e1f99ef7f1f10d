import { eventually, type Program } from '../support/index.js';

export const GROUP_HANDLE = '0';

let lastWord = 0;

/** policy-probe.c, wherever it runs. */
export class Probe {
  #asked = 0;

  constructor(
    readonly program: Program,
    readonly ip: string,
  ) {}

  async ask(line: string) {
    const index = this.#asked++;
    const answer = () => this.program.stdout.match(/(?<=^= ).*(?=\n)/gm)?.[index];
    this.program.write(`${line}\n`);
    await this.program.until(`answered ${line}`, () => answer() !== undefined, 120_000);
    return answer() as string;
  }

  async calls(other: Probe, protocol: string, port: number) {
    return (await this.ask(`${protocol} ${other.ip} ${port}`)) === 'ok';
  }

  /** Connects two RC QPs by hand. Gives this end's number, or nothing if both ends were refused. */
  async connect(other: Probe) {
    const [[own, ownCard], [theirs, theirCard]] = [await this.ask('rc'), await other.ask('rc')].map((answer) =>
      answer.split(' '),
    );
    const [here, there] = [await this.ask(`join ${own} ${theirCard}`), await other.ask(`join ${theirs} ${ownCard}`)];
    if (here !== there) throw new Error(`${this.ip} says ${here}, and ${other.ip} ${there}`);
    return here === 'ok' ? own : undefined;
  }

  async writes(qp: string | undefined) {
    return qp !== undefined && (await this.ask(`write ${qp}`)) === 'ok';
  }

  /** Gives an address handle's number, or nothing if it was refused. */
  async aim(other: Probe) {
    const answer = await this.ask(`aim ${await other.ask('card')}`);
    return answer === 'refused' ? undefined : answer;
  }

  /** Gives the word that it sent. */
  async send(handle: string) {
    const word = `w${++lastWord}`;
    await this.ask(`send ${handle} ${word}`);
    return word;
  }

  got(word: string) {
    return this.program.stdout.includes(`got ${word}\n`);
  }

  /** Sends until one arrives, since a datagram may be lost. */
  async reach(other: Probe, handle: string) {
    const words: string[] = [];
    await eventually(async () => words.some((word) => other.got(word)) || words.push(await this.send(handle)) < 0);
  }
}

export const networkPolicy = (path: string, spec: object) => ({
  apiVersion: 'networking.k8s.io/v1',
  kind: 'NetworkPolicy',
  metadata: { namespace: path.split('/')[0], name: path.split('/')[1] },
  spec: { podSelector: {}, ...spec },
});

export const app = (name: string) => ({ podSelector: { matchLabels: { app: name } } });
