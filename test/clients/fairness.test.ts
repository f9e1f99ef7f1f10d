import { describe, expect, it } from 'vitest';
import { Refusal } from '../../router/protocol/refusal.js';
import { Quotas, routerCaps } from '../../router/sessions/quotas.js';
import { RefusalLog } from '../../router/sessions/refusal-log.js';
import { FairScheduler } from '../../router/sessions/scheduler.js';
import { DEFAULT_QUOTA } from '../../src/common/tenant.js';

/** A scheduler on a simulated clock. */
function simulation() {
  const state = { nowMs: 0, served: [] as string[], slices: [] as (() => void)[] };
  const scheduler = new FairScheduler(
    () => state.nowMs,
    (slice) => void state.slices.push(slice),
  );
  const submit = (tenant: string, costMs: number, count = 1) => {
    for (let index = 0; index < count; index++) {
      scheduler.submit(tenant, () => {
        state.nowMs += costMs;
        state.served.push(tenant);
      });
    }
  };
  const runUntil = (timeMs: number) => {
    while (state.nowMs < timeMs && state.slices.length > 0) state.slices.shift()?.();
  };
  const servedFor = (tenant: string) => state.served.filter((name) => name === tenant).length;
  return { state, submit, runUntil, servedFor };
}

describe('the command scheduler', () => {
  it("serves a newcomer ahead of another tenant's backlog", () => {
    const { state, submit, runUntil } = simulation();
    submit('storm', 0.125, 10_000);
    runUntil(50);
    const before = state.served.length;
    submit('quiet', 0.125);
    runUntil(60);
    expect(state.served.indexOf('quiet')).toBe(before);
  });

  it('shares time, not commands', () => {
    const { submit, runUntil, servedFor } = simulation();
    submit('costly', 0.5, 1000);
    submit('cheap', 0.125, 1000);
    runUntil(100);
    expect([servedFor('costly'), servedFor('cheap')]).toEqual([100, 400]);
  });

  it('gives no credit for time spent idle', () => {
    const { submit, runUntil, servedFor } = simulation();
    submit('early', 0.125, 10_000);
    runUntil(100);
    submit('late', 0.125, 10_000);
    runUntil(110);
    expect([40, 41]).toContain(servedFor('late'));
  });

  it('returns to the event loop after a millisecond', () => {
    const { state, submit } = simulation();
    submit('storm', 0.125, 100);
    state.slices.shift()?.();
    expect(state.served).toHaveLength(8);
    expect(state.slices).toHaveLength(1);
  });
});

describe('quotas', () => {
  const quota = { ...DEFAULT_QUOTA, mrs: 2, registeredBytes: 100 };

  it('take all of a charge or none', () => {
    const quotas = new Quotas(() => quota, routerCaps(1000));
    quotas.take('a', { mrs: 1, registeredBytes: 60 });
    expect(() => quotas.take('a', { mrs: 1, registeredBytes: 41 })).toThrow(/quota\.registeredBytes/);
    expect(quotas.usage('a')).toMatchObject({ mrs: 1, registeredBytes: 60 });
    quotas.take('a', { mrs: 1, registeredBytes: 40 });
    quotas.take('b', { mrs: 2 });
  });

  it('are capped for all tenants together', () => {
    const quotas = new Quotas(() => quota, routerCaps(1000));
    const release = quotas.charge('a', 'sharedBytes', 600);
    expect(() => quotas.take('b', { sharedBytes: 401 })).toThrow(/no more sharedBytes for any tenant/);
    release();
    release();
    quotas.take('b', { sharedBytes: 1000 });
    expect(() => quotas.take('a', { sharedBytes: 1 })).toThrow(Refusal);
  });
});

describe('the refusal log', () => {
  const source = { tenant: 'noisy', endpoint: 'ep', command: 'regMr' };
  const refusal = (text: string) => new Refusal('EINVAL', 'bad_access', text);

  it('limits lines by tenant, and says how many it left out', () => {
    const lines: object[] = [];
    let nowMs = 0;
    const log = new RefusalLog({ warn: (fields: object) => void lines.push(fields) } as never, () => nowMs);
    for (let index = 0; index < 1000; index++) log.record(source, refusal('no'));
    expect(lines).toHaveLength(20);
    log.record({ ...source, tenant: 'quiet' }, refusal('no'));
    nowMs = 500;
    log.record(source, refusal('no'));
    expect(lines.slice(20)).toMatchObject([{ tenant: 'quiet' }, { tenant: 'noisy', suppressed: 980 }]);
    expect(log.counts('noisy')).toEqual({ bad_access: 1001 });
  });

  it("keeps an endpoint's latest, with repeats folded", () => {
    const log = new RefusalLog({ warn: () => {} });
    for (let index = 0; index < 50; index++) log.record(source, refusal(`number ${index}`));
    log.record(source, refusal('number 49'));
    expect(log.recent('ep')).toHaveLength(20);
    expect(log.recent('ep')[0]).toMatchObject({ message: 'number 49', count: 2 });
  });
});
