import { SETTING_NAMES, variableOf } from './config.js';
import { quote } from './errors.js';
import { warning } from './findings.js';
import type { Finding } from './report-schemas.js';
import { nearestKey } from './spelling.js';

const KNOWN = [
  ...SETTING_NAMES.map(variableOf),
  'VERBWAY_CONFIG',
  // The operator's commands
  'VERBWAY_URL',
  'VERBWAY_TOKEN',
  'VERBWAY_CA_FILE',
  // New endpoints
  'VERBWAY_TENANT',
  'VERBWAY_DEVICE_NAME',
  'VERBWAY_MEMORY',
  // The libraries
  'VERBWAY_SOCKET',
  'VERBWAY_ATTACHMENT',
  'VERBWAY_QUIET',
];
const FOR_DEVELOPERS = /^VERBWAY_(TEST_\w+|TOOLS_DIR|FUZZ_SECONDS)$/;

/** The `VERBWAY_*` variables that nothing reads. A value may be a token, so none is shown. */
export function checkVariables(env: NodeJS.ProcessEnv, subject = 'environment'): Finding[] {
  return Object.keys(env)
    .filter((name) => /^VERBWAY_/i.test(name) && !KNOWN.includes(name) && !FOR_DEVELOPERS.test(name))
    .map((name) => {
      const meant = nearestKey(name, KNOWN);
      const fix = meant ? `did you mean ${meant}?` : 'remove it, or find its name in docs/configuration.md';
      return warning(subject, `the variable ${quote(name)} means nothing`, fix);
    });
}
