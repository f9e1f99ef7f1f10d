import { expect } from 'vitest';
import { eventually, type Router } from '../support/index.js';

/** `slack` is what may pass beside the rate: 25 ms of allowance, one packet on credit, and what was paid for earlier. */
export const BYTES = {
  counter: 'verbway_tenant_posted_bytes_total',
  perSecond: 8e6,
  slack: 200_000 + 65_536 + 524_288,
};
export const MESSAGES = { counter: 'verbway_tenant_operations_total', perSecond: 40, slack: 2 };

/**
 * Checks the ceiling over a second's worth, once the limit bites. The clock runs from before the first reading until
 * after the last, so a slow machine cannot break it. test/engine/caps_test.cpp has both bounds, to the packet.
 */
export async function expectHeldTo(router: Router, tenant: string, { counter, perSecond, slack }: typeof BYTES) {
  const throttled = async () =>
    (await router.metric('verbway_tenant_throttled_seconds_total', { tenant })) +
    (await router.metric('verbway_endpoint_throttled_seconds_total', { tenant }));
  const before = await throttled();
  await eventually(async () => (await throttled()) > before);
  const began = performance.now();
  const first = await router.metric(counter, { tenant });
  const passed = await eventually(async () => {
    const amount = (await router.metric(counter, { tenant })) - first;
    return amount >= perSecond && amount;
  }, 60_000);
  expect(passed).toBeLessThanOrEqual((perSecond * (performance.now() - began)) / 1000 + slack);
}
