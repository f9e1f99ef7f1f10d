// Runs a function while nothing else in the process can write to memory.
#ifndef VERBWAY_MEMORY_MAPPED_PARK_H
#define VERBWAY_MEMORY_MAPPED_PARK_H

// Parks every other thread, blocks signals and calls `job` on a private stack. The job may take no
// lock and so may not allocate or print. Returns the job's result, or without running it ETIMEDOUT
// (a thread did not stop) or another errno. Callers hold the arena lock.
int vw_run_alone(int (*job)(void *), void *argument);

// Gives back the signal and the private stack, unless a thread has yet to take a signal that it was sent.
void vw_park_release(void);

// Forgets the parent's other threads.
void vw_park_fork_child(void);

#endif
