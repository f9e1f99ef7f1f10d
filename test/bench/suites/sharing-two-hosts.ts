import { twoHosts } from '../../support/index.js';
import { sharingRows } from '../qos.js';
import type { Suite } from '../row.js';

export default (async (scope) => sharingRows(await twoHosts(scope))) satisfies Suite;
