/** Whether this host can keep its tenants' `minRate`. */
import { readFile } from 'node:fs/promises';
import { networkInterfaces } from 'node:os';
import { fault, ok, warning } from '../../src/common/findings.js';
import type { Finding } from '../../src/common/report-schemas.js';
import { formatRate } from '../../src/common/units.js';
import type { Tenant } from '../registry/registry.js';

const BYTES_PER_MEGABIT = 125_000;

export interface Outlet {
  name: string;
  bytesPerSecond: number;
}

/** The interface that has the address, if it says how fast it is. Many virtual ones do not. */
export async function outletOf(address: string | undefined): Promise<Outlet | undefined> {
  const [name] = Object.entries(networkInterfaces()).find(([, all]) => all?.some((it) => it.address === address)) ?? [];
  const megabits = name && Number(await readFile(`/sys/class/net/${name}/speed`, 'utf8').catch(() => ''));
  return name && megabits && megabits > 0 ? { name, bytesPerSecond: megabits * BYTES_PER_MEGABIT } : undefined;
}

/** `tenants` are those with an endpoint on this host. */
export function checkGuarantees(tenants: Tenant[], outlet: Outlet | undefined): Finding[] {
  const promised = tenants.filter(({ settings }) => settings.qos.leastBytesPerSecond > 0);
  if (promised.length === 0) return [];
  const capped = promised
    .filter(({ settings: { qos } }) => qos.bytesPerSecond > 0 && qos.bytesPerSecond < qos.leastBytesPerSecond)
    .map(({ name }) => warning(`tenant ${name}`, 'its rateLimit is below its minRate, and wins', 'change one of them'));
  const total = promised.reduce((sum, { settings }) => sum + settings.qos.leastBytesPerSecond, 0);
  const sum = `the minRate of this host's tenants adds up to ${formatRate(total)}`;
  if (!outlet) return [...capped, ok('guarantees', `${sum}; the host does not say how much it can carry`)];
  const detail = `${sum}, and ${outlet.name} carries ${formatRate(outlet.bytesPerSecond)}`;
  const fix = 'lower some with "verbway tenant set NAME --min-rate RATE", or move tenants to other hosts';
  return [...capped, total > outlet.bytesPerSecond ? fault('guarantees', detail, fix) : ok('guarantees', detail)];
}
