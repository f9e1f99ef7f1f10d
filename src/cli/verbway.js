#!/usr/bin/env node
// The installed command. It is JavaScript because it has to run before anything is compiled.
import { ensureBuilt } from '../../native/first-use.js';

if (!ensureBuilt()) process.exit(1);
await import('../../dist/src/cli/main.js');
