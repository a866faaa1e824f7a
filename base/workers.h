// The threads that help with parallel loops. They start at first need.
#ifndef TS_WORKERS_H
#define TS_WORKERS_H

enum { TS_MAX_THREADS = 256 };

// Calls `body` as thread 0, and invites threads 1 to `threads` - 1 to call it meanwhile. Any of
// them may stay away, so thread 0 must do whatever work is left. Returns when all who came are
// done.
void ts_workers_run(int threads, void (*body)(void *context, int thread), void *context);

// Says that another pool's threads are about to run. Idle workers then sleep, and do not take the
// loss of their cores for a sign of a busy machine.
void ts_workers_make_way(void);

#endif
