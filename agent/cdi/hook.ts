/** Usage: hook.js STEP --run-dir=DIR [SUBJECT]. The container runtime runs the router's installed copy of this. */
import { parseArgs } from 'node:util';
import { messageOf } from '../../src/common/errors.js';
import { resolveRunDir } from '../../src/common/paths.js';
import { HOOK_STEPS } from './hooks.js';

try {
  const { values, positionals } = parseArgs({ options: { 'run-dir': { type: 'string' } }, allowPositionals: true });
  const [step, subject = ''] = positionals;
  await HOOK_STEPS[step as keyof typeof HOOK_STEPS](resolveRunDir(values['run-dir']), subject);
} catch (error) {
  console.error(`verbway: ${messageOf(error)}`);
  process.exit(1);
}
