import { EventEmitter } from 'node:events';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import fc from 'fast-check';
import { expect, it, onTestFinished, vi } from 'vitest';
import { Failures, KEPT_MS, KEPT_PER_TENANT } from '../../router/monitoring/failures.js';
import { Page } from '../../router/monitoring/metrics-page.js';
import { serialize } from '../../router/rest/http/json.js';
import { fuzzRuns } from '../support/fuzz.js';

it('a long answer is the JSON that a short one would be', async () => {
  const item = fc.oneof(fc.jsonValue({ maxDepth: 1 }), fc.constant({ gone: undefined }));
  const list = item.map((value) => Array(300).fill(value));
  const view = fc.record({ 'a"b': list, none: fc.constant(undefined), other: item });
  const answers = fc.oneof(list, view, fc.array(fc.record({ host: item, view }), { minLength: 1, maxLength: 2 }));
  const property = fc.asyncProperty(answers, async (answer) => {
    const serialized = serialize(answer);
    expect(serialized).toBeInstanceOf(Readable);
    expect(await text(serialized as Readable)).toBe(JSON.stringify(answer));
  });
  await fc.assert(property, fuzzRuns(50));
});

it('a label of a metric stays text', () => {
  const page = new Page();
  page.gauge('x', 'Help', [[{ host: 'a"}\n\\b', n: 1 }, 2]]);
  expect([...page].at(-1)).toBe('verbway_x{host="a\\"}\\n\\\\b",n="1"} 2\n');
});

it("failures are kept for a day, and one tenant's displace no other's", async () => {
  vi.useFakeTimers({ toFake: ['Date'] });
  onTestFinished(() => void vi.useRealTimers());
  const registry = Object.assign(new EventEmitter(), { tenant: () => ({}), endpoints: () => [] });
  const control = { failedQps: () => [], refusals: () => [] };
  const failures = new Failures({ registry, control } as never, { read: async () => {} } as never);
  const end = (id: string, tenant: string, errors: object) =>
    failures.keep({ id, tenant, addresses: [], labels: {} } as never, { errors } as never);
  const kept = async (tenant: string) => (await failures.view({ tenant })).endpoints.map(({ id }) => id);
  end('failed', 'quiet', { retry_exc_err: 1 });
  end('flushed', 'quiet', { wr_flush_err: 9 });
  for (let index = 0; index < 5000; index++) end(`${index}`, 'noisy', { loc_len_err: 1 });
  vi.advanceTimersByTime(KEPT_MS - 1);
  expect([await kept('quiet'), (await kept('noisy')).length, (await kept('noisy'))[0]]).toEqual([
    ['failed'],
    KEPT_PER_TENANT,
    '4999',
  ]);
  vi.advanceTimersByTime(1);
  expect(await kept('quiet')).toEqual([]);
});
