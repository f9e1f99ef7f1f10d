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
