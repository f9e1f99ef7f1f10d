// The descriptors that this Node process was started with.
#pragma once

// Call before any stream or file is opened. Keeps them from child processes.
void inherited_note(void);

// Gives them the flags that they came with, so that exec passes them on.
void inherited_restore(void);
