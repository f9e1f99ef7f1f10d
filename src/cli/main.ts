#!/usr/bin/env node
// From Node 22 on, just importing node:util opens the standard error stream, so this comes before any other import.
if (process.argv[2] === 'run') await import('../../agent/run/execute.js');
await import('./program.js');
