// npm's install script. It never fails: the first command tries again, and there npm does not hide the reason.
import { ensureBuilt } from './first-use.js';

// For a git URL npm also runs this in a clone that it then throws away.
if (!process.env._PACOTE_NO_PREPARE_?.includes('git')) ensureBuilt();
