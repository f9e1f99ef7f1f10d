import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

function cpuNanoseconds(pid: number) {
  return readdirSync(`/proc/${pid}/task`)
    .map((task) => Number(readFileSync(`/proc/${pid}/task/${task}/schedstat`, 'utf8').split(' ')[0]))
    .reduce((sum, each) => sum + each);
}

/** Percent of one core over five seconds, after a pause in which set-up work ends. */
export async function idleCpuPercent(pid: number) {
  await sleep(2000);
  const before = cpuNanoseconds(pid);
  await sleep(5000);
  return (cpuNanoseconds(pid) - before) / 5e7;
}

export function residentKib(pid: number) {
  return Number(readFileSync(`/proc/${pid}/status`, 'utf8').match(/VmRSS:\s*(\d+)/)?.[1]);
}

/** User, nice, system and interrupt time of the whole machine, which /proc/stat counts in hundredths of a second. */
function busySeconds() {
  const [user, nice, system, , , irq, softIrq] = readFileSync('/proc/stat', 'utf8').split(/\s+/).slice(1).map(Number);
  return (user + nice + system + irq + softIrq) / 100;
}

/** With the CPU time that everything on the machine used meanwhile, the router and the kernel included. */
export async function withCpuSeconds<T>(work: () => Promise<T>): Promise<[T, number]> {
  const before = busySeconds();
  return [await work(), busySeconds() - before];
}
