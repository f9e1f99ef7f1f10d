import { readFile } from 'node:fs/promises';
import { Type } from 'typebox';
import { errnoOf, messageOf } from '../../src/common/errors.js';
import { warning } from '../../src/common/findings.js';
import { agentFindingsPath } from '../../src/common/paths.js';
import { Finding } from '../../src/common/report-schemas.js';
import { validate } from '../../src/common/validate.js';

/** What kubelet's agent found in the way on this node, if one runs here. */
export async function readAgentFindings(runDir: string): Promise<Finding[]> {
  try {
    return validate(Type.Array(Finding), JSON.parse(await readFile(agentFindingsPath(runDir), 'utf8')));
  } catch (error) {
    if (errnoOf(error) === 'ENOENT') return [];
    return [warning('agent', `its findings cannot be read: ${messageOf(error)}`, 'restart the agent')];
  }
}
