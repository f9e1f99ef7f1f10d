/** Usage: revive.js RUN_DIR. Run by verbway-watch when a router that `verbway run` has started is gone. */
import { RestClient } from '../../src/common/rest-client.js';
import { withRouter } from './auto-start.js';

const runDir = process.argv[2] as string;
await withRouter(runDir, 0, () => new RestClient({ runDir }).get('/healthz'));
process.exit(0);
