/** Usage: report-addresses.js RUN_DIR ATTACHMENT_ID. Run by verbway-watch in a network namespace that has changed. */
import { route } from '../../src/common/rest-client.js';
import { readNetwork } from '../wiring/network.js';
import { hookClient } from './hook-access.js';

const [runDir = '', id = ''] = process.argv.slice(2);
const { addresses } = readNetwork('self');
await hookClient(runDir).send('PUT', route`/v1/attachments/${id}/addresses`, { addresses });
