import type { Finding } from './report-schemas.js';

export function ok(subject: string, detail: string): Finding {
  return { subject, outcome: 'ok', detail };
}

export function warning(subject: string, detail: string, fix: string): Finding {
  return { subject, outcome: 'warning', detail, fix };
}

export function fault(subject: string, detail: string, fix: string): Finding {
  return { subject, outcome: 'fault', detail, fix };
}

/** For a command that goes on regardless. */
export function printWarnings(findings: Finding[]): void {
  for (const { detail, fix } of findings) console.error(`verbway: ${detail}; ${fix}`);
}
