/** What one tenant can make the router remember, or do to others. */
import { EventEmitter } from 'node:events';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { Quotas, routerCaps } from '../../router/sessions/quotas.js';
import { Channels, MOST_TENANT_FLOWS } from '../../router/soft/channels.js';
import { AddressBook } from '../../router/verbs/address-book.js';
import { PortStates } from '../../router/verbs/port-states.js';
import { DEFAULT_QUOTA } from '../../src/common/tenant.js';

describe("another tenant's lease", () => {
  function lent() {
    const quotas = new Quotas(() => ({ ...DEFAULT_QUOTA, mrs: 80 }), { ...routerCaps(2 ** 30), mrs: 100 });
    quotas.take('other', { mrs: 50 });
    const loan = { spare: () => ({ mrs: 50 }), recall: vi.fn(() => quotas.give('other', { mrs: 50 })) };
    quotas.addLoan('other', loan);
    return { quotas, loan };
  }

  it('survives a request that its maker has no quota for', () => {
    const { quotas, loan } = lent();
    expect(() => quotas.take('greedy', { mrs: 2 ** 32 - 1 })).toThrow(/at its quota of mrs/);
    expect(loan.recall).not.toHaveBeenCalled();
  });

  it('is recalled when the router has nothing else to give', () => {
    const { quotas } = lent();
    quotas.take('needy', { mrs: 70 });
    expect(quotas.usage('needy').mrs).toBe(70);
  });
});

it('a tenant has a bounded number of busy pairs, and gets room back when its QPs go', () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  // The policy is asked only about a pair that is remembered.
  const mayBypass = vi.fn(() => false);
  const channels = new Channels({}, {}, mayBypass, {});
  const pairOf = (tenant: string) => [0, 1].map(() => ({ client: { tenant, onClose() {} }, qpNum: 2 }));
  const isRemembered = ([from, to]) => {
    mayBypass.mockClear();
    channels.offer(from, to, 0);
    vi.runAllTimers();
    return mayBypass.mock.calls.length > 0;
  };
  const pairs = Array.from({ length: MOST_TENANT_FLOWS }, () => pairOf('crowd'));
  expect(pairs.every(isRemembered)).toBe(true);
  expect(isRemembered(pairOf('crowd'))).toBe(false);
  expect(isRemembered(pairOf('other'))).toBe(true);
  channels.forget(pairs[0][1]);
  expect(isRemembered(pairOf('crowd'))).toBe(true);
});

it("an address handle follows its tenant's and its peers' addresses, and no stranger's", () => {
  const peers = new Set(['own', 'peer']);
  const registry = Object.assign(new EventEmitter(), { mayTalk: (_: string, other: string) => peers.has(other) });
  const handle = { tenant: 'own', ip: '10.0.0.1', reaches: 'peer', cut: vi.fn(), follow: vi.fn() };
  new AddressBook(registry, { watch() {} }).add(handle);
  const looks = ['stranger', 'own', 'peer'].map((tenant) => {
    registry.emit('endpoint-added', { tenant, addresses: [handle.ip] });
    return handle.follow.mock.calls.length;
  });
  expect(looks).toEqual([0, 1, 2]);
  registry.emit('tenant-changed', { name: 'stranger' });
  expect([handle.follow.mock.calls.length, handle.cut.mock.calls.length]).toEqual([2, 0]);
  peers.delete('peer');
  registry.emit('tenant-changed', { name: 'peer' });
  expect(handle.cut).toHaveBeenCalledOnce();
});

it('a port is announced up only once neither a fault nor the device holds it down', () => {
  const [fault, device, announced] = [{ portDown: false }, { portDown: false }, []];
  const ports = new PortStates(
    { faultsOf: () => fault },
    () => [device],
    (_endpoint, _device, down) => announced.push(down),
  );
  const toggle = (cause: { portDown: boolean }) => {
    cause.portDown = !cause.portDown;
    ports.review({ id: 'ep-1' });
  };
  for (const cause of [fault, device, fault]) toggle(cause);
  expect(announced).toEqual([true]);
  toggle(device);
  expect(announced).toEqual([true, false]);
});
