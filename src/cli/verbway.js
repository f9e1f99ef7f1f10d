#!/bin/sh
// 2>/dev/null; [ "$1" != run ] || { me=$(command -p readlink -f "$0"); . "${me%/*}/caller.sh"; }; exec node "$0" "$@"
// The installed command. The line above is for the shell. The rest is JavaScript, as it runs before anything is compiled.
import { ensureBuilt } from '../../native/first-use.js';

if (!ensureBuilt()) process.exit(1);
await import('../../dist/src/cli/main.js');
