#include "io/store/recover.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/hash.h"
#include "io/store/links.h"
#include "io/store/patch.h"
#include "io/store/turn.h"
#include "io/store/unfinished.h"

// How long a commit may take, for a reader that cannot tell whether its writer is alive.
static const double SECONDS_IN_DOUBT = 5;

// Listing a folder for each of the many files that a program saves there would take quadratic time.
enum { REMEMBERED_SWEEPS = 16, SECONDS_BETWEEN_SWEEPS = 30 };

static void remove_drafts(const ts_place *place) {
    ts_remove_tree(ts_place_side(place, "part").text);
    ts_remove_tree(ts_place_side(place, "scratch").text);
}

static ts_status recover(const ts_place *place, bool for_writer) {
    ts_journal journal;
    TS_TRY(ts_journal_open(&journal, place));
    ts_status status = TS_OK;
    if (ts_links_are_in_use(place))
        status = ts_links_recover(place);
    else if (journal.header.kind == TS_JOURNAL_PATCH)
        status = ts_patch_recover(&journal, place, for_writer);
    else if (journal.header.kind == TS_JOURNAL_STAGING && ts_links_were_lost(place))
        status = ts_links_require_followed(place);
    else if (journal.header.kind == TS_JOURNAL_STAGING)
        status = ts_unfinished_settle(&journal, place);
    if (status == TS_OK && journal.descriptor >= 0)
        status = ts_journal_remove(place);
    ts_journal_close(&journal);
    if (status == TS_OK)
        remove_drafts(place);
    return status;
}

ts_status ts_recover(const ts_place *place) {
    return recover(place, true);
}

typedef enum { NO_JOURNAL, NOT_SEALED, SEALED } journal_state;

static ts_status look(const ts_place *place, journal_state *state) {
    ts_journal journal;
    TS_TRY(ts_journal_open(&journal, place));
    *state = journal.header.is_sealed ? SEALED : NOT_SEALED;
    if (journal.descriptor < 0)
        *state = NO_JOURNAL;
    ts_journal_close(&journal);
    return TS_OK;
}

static ts_status fail_to_undo(void) {
    return ts_fail_within("a change to it was cut short, and cannot be undone from here");
}

// The old contents can be read past a journal that is not sealed, so that one may stay.
static ts_status recover_for_reader(const ts_place *place) {
    journal_state state;
    TS_TRY(look(place, &state));
    long mishaps = ts_mishap_count();
    if (recover(place, false) == TS_OK || (state == NOT_SEALED && ts_mishap_count() == mishaps))
        return TS_OK;
    return fail_to_undo();
}

ts_status ts_settle_place(const ts_place *place) {
    double waited = 0, doubt_began = 0;
    for (;;) {
        journal_state state;
        TS_TRY(look(place, &state));
        if (state == NO_JOURNAL)
            return TS_OK;
        ts_turn turn = {0};
        bool is_overdue = waited - doubt_began > SECONDS_IN_DOUBT;
        ts_turn_outcome outcome = ts_turn_try(&turn, place, state == SEALED && is_overdue);
        if (outcome == TS_TURN_TAKEN) {
            ts_status status = recover_for_reader(place);
            ts_turn_end(&turn);
            return status;
        }
        if (state == NOT_SEALED)
            return TS_OK;
        if (outcome == TS_TURN_FAILED && is_overdue)
            return fail_to_undo();
        if (outcome == TS_TURN_BUSY)
            doubt_began = waited;
        TS_TRY(ts_pause(&waited));
    }
}

ts_status ts_settle_path(const char *path) {
    ts_place place;
    return ts_place_find(&place, path) == TS_OK ? ts_settle_place(&place) : TS_OK;
}

static bool cut_last_name(char *path) {
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = 0;
    return slash && *path;
}

ts_status ts_settle_around(const char *path) {
    TS_TRY(ts_settle_path(path));
    ts_path nearest = ts_path_format("%s%s", *path == '/' ? "" : "./", path);
    ts_place place;
    while (ts_place_inside(&place, nearest.text))
        if (!cut_last_name(nearest.text))
            return TS_OK;
    do
        TS_TRY(ts_settle_place(&place));
    while (cut_last_name(place.folder));
    return TS_OK;
}

static bool was_swept_lately(const char *folder) {
    static _Thread_local struct {
        uint64_t folder;
        int64_t second;
    } sweeps[REMEMBERED_SWEEPS];
    uint64_t hash = ts_hash_text(folder);
    int64_t second = ts_clock_now() / 1000000000;
    int slot = (int)(hash % REMEMBERED_SWEEPS);
    if (sweeps[slot].folder == hash && second - sweeps[slot].second < SECONDS_BETWEEN_SWEEPS)
        return true;
    sweeps[slot].folder = hash;
    sweeps[slot].second = second;
    return false;
}

static bool has_lost_its_file(const ts_journal *journal, const ts_place *place) {
    if (journal->header.kind == TS_JOURNAL_PATCH)
        return !ts_path_exists(ts_patch_find_file(journal, place).text);
    return !ts_path_exists(ts_place_target(place).text);
}

// A journal is left to the next opening of its target, if there is one. If not, nothing tells a
// file that was deleted from one that was moved, which may need a sealed journal to be mended.
static void sweep_journal(const ts_place *place) {
    ts_journal journal;
    if (ts_journal_open(&journal, place) || journal.descriptor < 0)
        return;
    bool is_orphan = has_lost_its_file(&journal, place);
    ts_journal_close(&journal);
    if (is_orphan && journal.header.is_sealed)
        ts_notice(
            "%s is left from a change to %s, which is not there. If you have moved that, move "
            "this too, and otherwise delete it",
            ts_place_side(place, "journal").text, place->name);
    else if (is_orphan && ts_journal_remove(place) == TS_OK)
        remove_drafts(place);
}

void ts_sweep_place(const ts_place *place) {
    bool has_journal = ts_path_exists(ts_place_side(place, "journal").text);
    if (!has_journal && !ts_path_exists(ts_place_side(place, "lock").text) &&
        !ts_path_exists(ts_place_side(place, "part").text))
        return;
    ts_turn turn = {0};
    if (ts_turn_try(&turn, place, false) != TS_TURN_TAKEN)
        return;
    if (ts_path_exists(ts_place_side(place, "journal").text))
        sweep_journal(place);
    else
        (void)recover(place, false); // what cannot be cleared up is left for a writer to report
    ts_turn_end(&turn);
}

// Each place is swept once, for the first of its files that exists.
static void sweep_entry(ts_place *place, const char *entry) {
    static const char *const kinds[] = {"journal", "part", "lock"};
    const char *dot = strrchr(entry, '.');
    const char *name = entry + strlen(TS_SIDE_PREFIX);
    if (strstr(entry, TS_SIDE_PREFIX) != entry || dot < name)
        return;
    snprintf(place->name, sizeof place->name, "%.*s", (int)(dot - name), name);
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        if (strcmp(dot + 1, kinds[i]) == 0) {
            ts_sweep_place(place);
            return;
        }
        if (ts_path_exists(ts_place_side(place, kinds[i]).text))
            return;
    }
}

void ts_sweep(const char *folder) {
    ts_place place;
    if (ts_place_inside(&place, folder) || was_swept_lately(place.folder))
        return;
    DIR *listing = opendir(place.folder);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        sweep_entry(&place, entry->d_name);
    closedir(listing);
}
