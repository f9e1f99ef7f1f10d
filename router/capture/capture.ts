/** One endpoint's traffic, as the bytes of a pcap file. It collects only as fast as it is read; the switch drops the rest. */
import { setTimeout as sleep } from 'node:timers/promises';
import { forEachInSlices } from '../../src/common/slices.js';
import type { Witnessed } from '../cm/messages.js';
import type { Engine } from '../engine/addon.js';
import { CmTranslator } from './cm-datagrams.js';
import { FILE_HEADER, recordOf, WHOLE_PACKET } from './pcap.js';
import type { RocePacket } from './roce.js';
import { readTapped, Translator } from './tapped.js';

const COLLECT_MS = 20;
const MOST_WAITING_NOTICES = 4096;
const RECORDS_PER_WRITE = 256;

export interface CaptureOptions {
  count?: number | undefined;
  /** As tcpdump's, so 0 is everything. Without it, only headers are kept. */
  snapLength?: number | undefined;
}

type Collect = (ends: boolean) => ReturnType<Engine['collectTap']>;

export class Capture {
  /** RoCE packets written, and the switch's packets and rdma_cm's messages that found no room. */
  readonly tally = { packets: 0, dropped: 0 };
  readonly #collect: Collect;
  readonly #count: number;
  readonly #snapLength: number;
  readonly #epochNs = BigInt(Date.now()) * 1_000_000n - process.hrtime.bigint();
  readonly #data = new Translator();
  readonly #cm: CmTranslator;
  readonly #notices: RocePacket[] = [];
  #lastHaul: ReturnType<Collect> | undefined;

  constructor(collect: Collect, { count = Infinity, snapLength }: CaptureOptions) {
    this.#collect = collect;
    this.#count = count;
    this.#snapLength = snapLength === 0 ? WHOLE_PACKET : (snapLength ?? 0);
    this.#cm = new CmTranslator(snapLength !== undefined);
  }

  witness(message: Witnessed): void {
    const packet = this.#cm.translate(message, process.hrtime.bigint());
    if (packet && this.#notices.length < MOST_WAITING_NOTICES) this.#notices.push(packet);
    else if (packet) this.tally.dropped++;
  }

  /** Takes the tap away at once. What it holds is still written. */
  stop(): void {
    this.#lastHaul ??= this.#collect(true).catch(() => ({ bytes: Buffer.alloc(0), dropped: 0 }));
  }

  async *file(): AsyncGenerator<Buffer> {
    yield FILE_HEADER;
    for (let isLast = false; !isLast && this.tally.packets < this.#count; ) {
      await sleep(COLLECT_MS);
      isLast = this.#lastHaul !== undefined;
      // Later notices wait, since packets from before them may come with the next haul.
      const notices = this.#notices.splice(0);
      const { bytes, dropped } = await (this.#lastHaul ?? this.#collect(false));
      this.tally.dropped += dropped;
      const records = await this.#recordsOf(bytes, notices);
      for (let start = 0; start < records.length; start += RECORDS_PER_WRITE) {
        yield Buffer.concat(records.slice(start, start + RECORDS_PER_WRITE));
      }
    }
  }

  async #recordsOf(haul: Buffer, notices: RocePacket[]): Promise<Buffer[]> {
    const records: Buffer[] = [];
    const write = (packet: RocePacket): void => {
      if (this.tally.packets === this.#count) return;
      this.tally.packets++;
      records.push(recordOf(packet, this.#snapLength, this.#epochNs));
    };
    const writeNoticesUntil = (queue: RocePacket[], timeNs: bigint): void => {
      while (queue[0] && queue[0].timeNs <= timeNs) write(queue.shift() as RocePacket);
    };
    await forEachInSlices(readTapped(haul), (tapped) => {
      for (const queue of [notices, this.#notices]) writeNoticesUntil(queue, tapped.timeNs);
      if (this.tally.packets < this.#count) this.#data.translate(tapped).forEach(write);
    });
    await forEachInSlices(notices, write);
    return records;
  }
}
