import { oneHost } from '../../support/index.js';
import { sharingRows } from '../qos.js';
import type { Suite } from '../row.js';

export default (async (scope) => sharingRows(await oneHost(scope))) satisfies Suite;
