import { oneHost } from '../../support/index.js';
import { capRows } from '../qos.js';
import type { Suite } from '../row.js';

export default (async (scope) => capRows(await oneHost(scope))) satisfies Suite;
