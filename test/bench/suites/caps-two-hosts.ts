import { twoHosts } from '../../support/index.js';
import { capRows } from '../qos.js';
import type { Suite } from '../row.js';

export default (async (scope) => capRows(await twoHosts(scope))) satisfies Suite;
