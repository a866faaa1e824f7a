// Where a file or a folder is, and the names of what a writer keeps beside it:
//
//   .tshell-NAME.lock      whose turn it is: see turn.h
//   .tshell-NAME.part      the draft: the new file, or a folder of new objects
//   .tshell-NAME.journal   what it takes to undo a commit: see journal.h
//   .tshell-NAME.scratch   a file that loses its name as soon as it is made
//
// A folder whose contents are changed keeps them inside, with an empty NAME. So they move with it,
// and the folder above need not be writable.
#ifndef TS_PLACE_H
#define TS_PLACE_H

#include "io/store/file.h"

#define TS_SIDE_PREFIX ".tshell-"

typedef struct {
    char folder[PATH_MAX]; // absolute and without links, if it can be reached so
    char name[NAME_MAX + 1];
} ts_place;

// A symbolic link stays, so its place is that of what it names. The folder must exist.
ts_status ts_place_find(ts_place *place, const char *path);

// The place for changing what is in a folder.
ts_status ts_place_inside(ts_place *place, const char *folder);

ts_path ts_place_target(const ts_place *place);

// `kind` is "lock", "part", "journal" or "scratch".
ts_path ts_place_side(const ts_place *place, const char *kind);

// Whether a name in a folder's listing is none of its contents: ".", "..", or a writer's own.
bool ts_place_hides(const char *name);

// A private file without a name, on the target's disk; or -1. The caller has the turn.
int ts_place_scratch(const ts_place *place);

#endif
