/** Keeps the counters in the sysfs trees current, while some process has a device open. */
import { closeSync, openSync, readFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { performance } from 'node:perf_hooks';
import type { Logger } from 'pino';
import { messageOf } from '../../src/common/errors.js';
import type { TrafficTotals } from '../../src/common/report-schemas.js';
import { forEachInSlices } from '../../src/common/slices.js';
import type { Attachment, Registry } from '../registry/registry.js';
import { LIVE_COUNTERS } from './counter-files.js';

/** The pause between updates: at least this long, and that many times what the last one took. */
const WHILE_OPEN = { shortestMs: 1000, factor: 200 };
const WHILE_STILL = { shortestMs: 5000, factor: 200 };
const STILL_AFTER_MS = 30_000;
const AFTER_EXIT = { shortestMs: 10, factor: 20 };
const LONGEST_PAUSE_MS = 15_000;

export interface CounterSources {
  meter: { read(): Promise<void>; totalsOf(endpointId: string): TrafficTotals };
  hasClients(): boolean;
}

/** In place, for readers that keep the file open. It adds to what is there, which may be from before a restart. */
function addTo(path: string, growth: number): void {
  const file = openSync(path, 'r+');
  try {
    writeSync(file, `${BigInt(readFileSync(file, 'utf8')) + BigInt(growth)}\n`, 0);
  } finally {
    closeSync(file);
  }
}

export class SysfsCounters {
  readonly #written = new WeakMap<Attachment, Record<string, number>>();
  readonly #registry: Pick<Registry, 'attachments'>;
  readonly #sources: CounterSources;
  readonly #log: Logger;
  #next: { at: number; timer: NodeJS.Timeout } | undefined;
  #last = { at: Number.NEGATIVE_INFINITY, tookMs: 0 };
  #stirredAt = 0;

  constructor(registry: Pick<Registry, 'attachments'>, sources: CounterSources, log: Logger) {
    this.#registry = registry;
    this.#sources = sources;
    this.#log = log;
  }

  /** Call when a process opens the device. */
  follow(client: { onClose(cleanUp: () => void): unknown }): void {
    this.#stirredAt = performance.now();
    this.#plan(this.#stirredAt, WHILE_OPEN);
    client.onClose(() => this.#plan(this.#last.at, AFTER_EXIT));
  }

  #plan(from: number, { shortestMs, factor }: typeof WHILE_OPEN): void {
    const at = from + Math.min(Math.max(shortestMs, this.#last.tookMs * factor), LONGEST_PAUSE_MS);
    if (this.#next && this.#next.at <= at) return;
    clearTimeout(this.#next?.timer);
    this.#next = { at, timer: setTimeout(() => void this.#update(), Math.max(0, at - performance.now())).unref() };
  }

  async #update(): Promise<void> {
    this.#next = undefined;
    this.#last.at = performance.now();
    // It also counts other work that falls in between, so a busy router looks less often.
    const before = performance.eventLoopUtilization();
    try {
      const { meter } = this.#sources;
      await meter.read();
      await forEachInSlices(this.#registry.attachments(), (attachment) => {
        const { endpoint } = attachment;
        if (endpoint && this.#write(attachment, meter.totalsOf(endpoint.id))) this.#stirredAt = performance.now();
      });
    } catch (error) {
      this.#log.debug(`no counters: ${messageOf(error)}`);
    }
    this.#last = { at: performance.now(), tookMs: performance.eventLoopUtilization(before).active };
    const isStill = this.#last.at - this.#stirredAt > STILL_AFTER_MS;
    if (this.#sources.hasClients()) this.#plan(this.#last.at, isStill ? WHILE_STILL : WHILE_OPEN);
  }

  /** Returns whether anything had moved. */
  #write(attachment: Attachment, totals: TrafficTotals): boolean {
    const written = this.#written.get(attachment) ?? {};
    this.#written.set(attachment, written);
    let moved = false;
    for (const [name, countOf] of Object.entries(LIVE_COUNTERS)) {
      const growth = countOf(totals) - (written[name] ?? 0);
      written[name] = countOf(totals);
      if (growth <= 0) continue;
      moved = true;
      try {
        addTo(
          join(attachment.directory, `sys/class/infiniband/${attachment.endpoint?.deviceName}/ports/1`, name),
          growth,
        );
      } catch (error) {
        this.#log.debug({ attachment: attachment.id, reason: messageOf(error) }, 'cannot write a counter');
      }
    }
    return moved;
  }
}
