// The items of a staged change, and the moves that its commit and its recovery both make.
//
// Item N waits in the draft as `N`. At a commit without links, what it replaces gets the name
// `N.old` there, and then `N` is renamed to its key. So the names in the draft tell how far that
// commit has come.
//
// The journal's body has each item's facts, followed by its key.
#ifndef TS_STAGED_H
#define TS_STAGED_H

#include "io/store/access.h"
#include "io/store/place.h"

typedef struct {
    char *key; // its path below the place's folder
    // As the journal has them:
    struct ts_staged_facts {
        int64_t is_folder, had_old, key_length;
        uint64_t old_fingerprint, new_fingerprint; // of files
        int64_t new_modified;                      // of a folder: the latest of all its files
    } facts;
} ts_staged;

// The caller sets the place. The rest start as zeros.
typedef struct {
    ts_place place;
    int count;
    ts_staged *items;
    int64_t files_made;                   // also inside folders
    ts_access folder_access, file_access; // for what replaces nothing
    bool has_draft, has_journal, has_links, is_committed;
} ts_staging;

typedef struct {
    ts_path target, staged, aside;
} ts_item_paths;

ts_item_paths ts_staged_paths(const ts_staging *s, int number);

// Whether it has no empty part, and no "." or "..".
bool ts_staged_is_plain_key(const char *key);

// Beside a file, only names that start as its own does, such as that of a model's weights.
bool ts_staged_is_allowed_key(const ts_place *place, const char *key);

// Whether neither the item's key nor a link on the way leads out of the folder.
bool ts_staged_stays_inside(const ts_staging *s, int number);

// As the facts have them.
ts_status ts_staged_fingerprint(const char *path, uint64_t *fingerprint);
int64_t ts_staged_modified(const char *path);

ts_status ts_staged_put_in_place(const ts_staging *s, int number);

// They may be repeated, since undoing may be cut short too.
ts_status ts_staged_take_back(const ts_staging *s, int number);
ts_status ts_staged_take_all_back(const ts_staging *s);

void ts_staged_remove_empty_parents(const ts_staging *s, ts_path path);

// Waits until the disk has the names of all the targets.
void ts_staged_sync_folders(const ts_staging *s);

void ts_staged_free_all(ts_staging *s);

#endif
