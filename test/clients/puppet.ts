import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { QpType, type QpTypeName } from '../../router/protocol/constants.js';
import { gidOf } from '../../src/common/addresses.js';
import { built, type Installation, type Program, ROOT, SANITIZED_BUILD, type Scope } from '../support/index.js';
import type { Place } from './raw-device.js';

export const REGION_BYTES = 1 << 18;
const GAP_BYTES = 1 << 17;

/** All that a QP's peer knows about it. */
export interface Card {
  ip: string;
  qpNum: number;
  rkey: number;
  address: bigint;
}

/** Where a peer's region starts in the puppet's memory. */
export const regionStart = (peer: number) => GAP_BYTES + peer * (GAP_BYTES + REGION_BYTES);

let lastSeed = 0;

/** Drives puppet.c, a process with the real library. */
export class Puppet {
  readonly program: Program;
  readonly #ip: string;
  readonly #dumpFile: string;

  constructor(scope: Scope, place: Place, sanitized?: Installation) {
    const libraries = join(sanitized ? SANITIZED_BUILD : join(ROOT, 'build'), 'lib');
    const env = { VERBWAY_SOCKET: place.socket, LD_LIBRARY_PATH: libraries };
    this.program = scope.start([...(sanitized?.prefix ?? []), built('puppet'), `${++lastSeed}`], { env });
    this.#ip = place.endpoint.addresses[0];
    this.#dumpFile = join(scope.directory(), 'memory');
  }

  async ask(...words: (string | number | bigint)[]) {
    const { program } = this;
    const start = program.stdout.length;
    program.write(`${words.join(' ')}\n`);
    await program.until(`answered ${words[0]}`, () => program.stdout.includes('\n', start));
    return (program.stdout.slice(start).match(/\d+/g) ?? []).map(Number);
  }

  /** Replaces the peer's QP. */
  async newQp(peer: number, type: QpTypeName = 'RC'): Promise<Card> {
    const [qpNum, rkey, address] = await this.ask('qp', peer, QpType[type]);
    return { ip: this.#ip, qpNum, rkey, address: BigInt(address) };
  }

  connect(peer: number, { ip, qpNum, rkey, address }: Card) {
    return this.ask('connect', peer, ...gidOf(ip), qpNum, rkey, address);
  }

  async memory() {
    await this.ask('dump', this.#dumpFile);
    return readFileSync(this.#dumpFile);
  }
}
