// Writers take turns.
//
// Ours do so by a lock on a file beside the target, which need not exist yet. The system frees the
// lock of a process that is killed. On a file system without locks, the file names its holder.
//
// Programs that use HDF5 lock the target itself, with flock: shared to read, and exclusive to
// write. We take that lock too. Its holder may keep a file open for days, so that wait is short.
#ifndef TS_TURN_H
#define TS_TURN_H

#include "io/store/place.h"

// All zeros is a turn that is not held.
typedef struct ts_turn {
    bool is_held;
    int descriptor;
    ts_path path;
    struct ts_turn *next; // of those that this thread holds
} ts_turn;

typedef enum {
    TS_TURN_TAKEN,
    TS_TURN_BUSY,
    TS_TURN_UNKNOWN, // there are no locks, and nothing tells whether the holder is alive
    TS_TURN_FAILED,
} ts_turn_outcome;

// Does not wait. With `if_unknown`, a turn whose holder is unknown is taken.
ts_turn_outcome ts_turn_try(ts_turn *turn, const ts_place *place, bool if_unknown);

// Waits as long as it takes, or until Ctrl-C.
ts_status ts_turn_take(ts_turn *turn, const ts_place *place);

void ts_turn_end(ts_turn *turn);

// Ends the process by that signal, and leaves no lock behind. A signal's handler may call it.
void ts_turn_end_process(int number);

// How long other programs are waited for.
double ts_turn_seconds_for_others(void);

// Takes HDF5's lock, LOCK_SH or LOCK_EX, which lasts until the descriptor is closed.
ts_status ts_turn_lock_target(int descriptor, int kind, bool waits);

#endif
