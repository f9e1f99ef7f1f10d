/** Usage: report-addresses.js RUN_DIR ATTACHMENT_ID. Run by verbway-watch in a network namespace that has changed. */
import { hasCode } from '../../src/common/errors.js';
import { route } from '../../src/common/rest-client.js';
import { readNetwork } from '../wiring/network.js';
import { hookClient } from './hook-access.js';

const [runDir = '', id = ''] = process.argv.slice(2);
const { addresses } = readNetwork('self');
await hookClient(runDir)
  .send('PUT', route`/v1/attachments/${id}/addresses`, { addresses })
  .catch((error: unknown) => {
    // The operator has fixed its addresses, so trying again is of no use.
    if (!hasCode(error, 'conflict')) throw error;
  });
