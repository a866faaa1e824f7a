// Item N waits in the draft as `N`. At the commit, what it replaces gets the name `N.old` there,
// and then `N` is renamed to its key. So the names in the draft tell how far a commit has come.
//
// The journal's body has each item's facts, followed by its key.
#include "io/store/staging.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/interrupt.h"

typedef struct {
    ts_path target, staged, aside;
} item_paths;

static item_paths paths_of(const ts_staging *s, int number) {
    ts_path draft = ts_place_side(&s->place, "part");
    return (item_paths){ts_path_format("%s/%s", s->place.folder, s->items[number].key),
                        ts_path_format("%s/%d", draft.text, number),
                        ts_path_format("%s/%d.old", draft.text, number)};
}

static bool is_plain_key(const char *key) {
    ts_path parts = ts_path_format("/%s/", key);
    return !strstr(parts.text, "//") && !strstr(parts.text, "/./") && !strstr(parts.text, "/../") &&
           strlen(key) < PATH_MAX - 2;
}

// Beside a file, only names that start as its own does, such as that of a model's weights.
static bool is_allowed_key(const ts_place *place, const char *key) {
    bool is_inside = !*place->name;
    return is_plain_key(key) &&
           (is_inside ||
            (!strchr(key, '/') && strncmp(key, place->name, strlen(place->name)) == 0));
}

// The files of a store get the permissions of the first that it has at its top.
static ts_access access_of_files(const char *target) {
    DIR *folder = opendir(target);
    if (!folder)
        return ts_access_of(target);
    ts_access access = {.is_known = false};
    for (const struct dirent *entry; !access.is_known && (entry = readdir(folder));) {
        access = ts_access_of(ts_path_format("%s/%s", target, entry->d_name).text);
        if (!S_ISREG(access.mode) || strstr(entry->d_name, TS_SIDE_PREFIX) == entry->d_name)
            access.is_known = false;
    }
    closedir(folder);
    return access.is_known ? access : ts_access_of(target);
}

static ts_status add_item(ts_staging *s, const char *key, bool is_folder) {
    if (!is_allowed_key(&s->place, key))
        return ts_fail("'%s' cannot be written there", key);
    if (!s->has_draft) {
        ts_path target = ts_place_target(&s->place);
        s->folder_access = ts_access_of(target.text);
        s->file_access = access_of_files(target.text);
        TS_TRY(ts_access_create_folder(&s->folder_access, ts_place_side(&s->place, "part").text));
        s->has_draft = true;
    }
    char *own = ts_heap_format("%s", key);
    ts_staged *item = own ? TS_APPEND(s->items, s->count) : NULL;
    if (!item) {
        free(own);
        return TS_FAILED;
    }
    *item = (ts_staged){own, {.is_folder = is_folder, .key_length = (int64_t)strlen(key)}};
    return TS_OK;
}

static int create_like(ts_staging *s, const char *path, const char *replaced) {
    s->files_made++;
    ts_access access = ts_access_of(replaced);
    int descriptor = ts_access_create_file(access.is_known ? &access : &s->file_access, path);
    return descriptor < 0 ? ts_file_fail_system() : descriptor;
}

int ts_staging_add_file(ts_staging *s, const char *key) {
    TS_TRY(add_item(s, key, false));
    item_paths paths = paths_of(s, s->count - 1);
    return create_like(s, paths.staged.text, paths.target.text);
}

ts_status ts_staging_add_folder(ts_staging *s, const char *key) {
    TS_TRY(add_item(s, key, true));
    item_paths paths = paths_of(s, s->count - 1);
    ts_access access = ts_access_of(paths.target.text);
    return ts_access_create_folder(access.is_known ? &access : &s->folder_access,
                                   paths.staged.text);
}

int ts_staging_add_to_folder(ts_staging *s, const char *inner_key) {
    if (s->count == 0 || !s->items[s->count - 1].facts.is_folder || !is_plain_key(inner_key))
        return ts_fail("'%s' cannot be written there", inner_key);
    item_paths paths = paths_of(s, s->count - 1);
    ts_path path = ts_path_format("%s/%s", paths.staged.text, inner_key);
    TS_TRY(ts_access_create_parents(&s->folder_access, path.text, strlen(paths.staged.text)));
    return create_like(s, path.text, ts_path_format("%s/%s", paths.target.text, inner_key).text);
}

static ts_status fingerprint_at(const char *path, uint64_t *fingerprint) {
    struct stat info;
    int descriptor = ts_file_open(path, &info);
    if (descriptor < 0)
        return TS_FAILED;
    ts_status status = ts_fingerprint(descriptor, info.st_size, fingerprint);
    close(descriptor);
    return status;
}

static int64_t modified_at(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 ? ts_stamp_of(&info).modified : 0;
}

enum { SYNC_FAILED = 1, OPEN_FOLDERS = 16, MOST_SYNCED_APART = 200 };

static int sync_one(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)walk;
    if (kind != FTW_F) {
        ts_folder_sync(path);
        return 0;
    }
    int descriptor = ts_interrupt_check() ? -1 : ts_file_open(path, &(struct stat){0});
    if (descriptor < 0)
        return SYNC_FAILED;
    ts_status status = ts_file_sync(descriptor);
    close(descriptor);
    return status ? SYNC_FAILED : 0;
}

// A reader on the far side of a server knows a changed object only by its time of modification. So
// that must be the time of the commit, however long the draft has taken.
static int touch_one(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)walk;
    if (kind == FTW_F)
        utimensat(AT_FDCWD, path, NULL, 0);
    return 0;
}

// Each sync waits for the disk. For many files, one of the whole file system is far quicker.
static int sync_draft(const ts_staging *s, const char *draft) {
    if (s->files_made <= MOST_SYNCED_APART)
        return nftw(draft, sync_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    int folder = open(draft, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return -1;
    ts_status status = syncfs(folder) ? ts_file_fail_system() : TS_OK;
    close(folder);
    return status ? SYNC_FAILED : 0;
}

ts_status ts_staging_prepare(ts_staging *s) {
    ts_path draft = ts_place_side(&s->place, "part");
    int result = sync_draft(s, draft.text);
    if (result == 0 && ts_path_exists(ts_place_target(&s->place).text))
        result = nftw(draft.text, touch_one, OPEN_FOLDERS, FTW_PHYS);
    if (result != 0)
        return result == SYNC_FAILED ? TS_FAILED : ts_file_fail_system();
    for (int i = 0; i < s->count; i++) {
        struct ts_staged_facts *facts = &s->items[i].facts;
        item_paths paths = paths_of(s, i);
        facts->had_old = ts_path_exists(paths.target.text);
        if (facts->is_folder)
            continue;
        facts->new_modified = modified_at(paths.staged.text);
        TS_TRY(fingerprint_at(paths.staged.text, &facts->new_fingerprint));
        if (facts->had_old && fingerprint_at(paths.target.text, &facts->old_fingerprint))
            return ts_fail_within("%s", s->items[i].key);
    }
    return TS_OK;
}

// A second link keeps the old file in its place meanwhile, for readers that know of no journal.
static ts_status put_in_place(const ts_staging *s, int number) {
    const struct ts_staged_facts *facts = &s->items[number].facts;
    item_paths paths = paths_of(s, number);
    if (!facts->had_old)
        TS_TRY(ts_access_create_parents(&s->folder_access, paths.target.text,
                                        strlen(s->place.folder)));
    else if (facts->is_folder || link(paths.target.text, paths.aside.text) != 0)
        TS_TRY(ts_file_rename(paths.target.text, paths.aside.text));
    return ts_file_rename(paths.staged.text, paths.target.text);
}

static void remove_empty_parents(const ts_staging *s, ts_path path) {
    for (char *slash = strrchr(path.text, '/'); slash > path.text + strlen(s->place.folder);
         slash = strrchr(path.text, '/')) {
        *slash = 0;
        if (rmdir(path.text) && errno != ENOENT)
            return;
    }
}

// It may be repeated, since undoing may be cut short too.
static ts_status take_back(const ts_staging *s, int number) {
    const struct ts_staged_facts *facts = &s->items[number].facts;
    item_paths paths = paths_of(s, number);
    bool is_in_place = !ts_path_exists(paths.staged.text) && ts_path_exists(paths.target.text);
    if (!facts->had_old) {
        TS_TRY(is_in_place ? ts_file_rename(paths.target.text, paths.staged.text) : TS_OK);
        remove_empty_parents(s, paths.target);
        return TS_OK;
    }
    if (!ts_path_exists(paths.aside.text))
        return TS_OK;
    if (facts->is_folder && is_in_place)
        TS_TRY(ts_file_rename(paths.target.text, paths.staged.text));
    TS_TRY(ts_file_rename(paths.aside.text, paths.target.text));
    unlink(paths.aside.text); // which stays if both were links to one file
    return TS_OK;
}

// Keys in one folder mostly follow one another. A new folder is itself a name in the one above.
static void sync_folders(const ts_staging *s) {
    ts_path last = {""};
    for (int i = 0; i < s->count; i++) {
        ts_path path = paths_of(s, i).target;
        for (char *slash;
             (slash = strrchr(path.text, '/')) >= path.text + strlen(s->place.folder);) {
            bool is_done = strncmp(path.text, last.text, (size_t)(slash - path.text) + 1) == 0;
            *slash = 0;
            if (is_done)
                break;
            ts_folder_sync(path.text);
        }
        last = paths_of(s, i).target;
    }
}

static ts_status take_all_back(const ts_staging *s) {
    for (int i = s->count - 1; i >= 0; i--)
        TS_TRY(take_back(s, i));
    sync_folders(s);
    return TS_OK;
}

static ts_status write_journal(ts_staging *s, ts_journal *journal) {
    ts_status status = ts_journal_create(journal, &s->place);
    s->has_journal = journal->descriptor >= 0;
    TS_TRY(status);
    int64_t at = TS_JOURNAL_BODY;
    for (const ts_staged *item = s->items; item < s->items + s->count; item++) {
        char record[sizeof item->facts + PATH_MAX];
        size_t size = sizeof item->facts + (size_t)item->facts.key_length;
        memcpy(mempcpy(record, &item->facts, sizeof item->facts), item->key,
               (size_t)item->facts.key_length);
        TS_TRY(ts_file_write(journal->descriptor, at, record, size));
        at += (int64_t)size;
    }
    return ts_journal_seal(journal, &s->place, s->count);
}

// One rename needs no journal. Not every file system can exchange two folders.
static bool put_lone_folder(const ts_staging *s) {
    if (s->count != 1 || !s->items->facts.is_folder || !*s->place.name)
        return false;
    item_paths paths = paths_of(s, 0);
    unsigned how = s->items->facts.had_old ? RENAME_EXCHANGE : RENAME_NOREPLACE;
    return renameat2(AT_FDCWD, paths.staged.text, AT_FDCWD, paths.target.text, how) == 0;
}

ts_status ts_staging_apply(ts_staging *s) {
    if (!put_lone_folder(s)) {
        ts_journal journal = {.header.kind = TS_JOURNAL_STAGING};
        ts_status status = write_journal(s, &journal);
        ts_journal_close(&journal);
        TS_TRY(status);
        for (int i = 0; i < s->count; i++)
            TS_TRY(put_in_place(s, i));
    }
    sync_folders(s);
    s->is_committed = true;
    return TS_OK;
}

static void free_items(ts_staging *s) {
    for (int i = 0; i < s->count; i++)
        free(s->items[i].key);
    free(s->items);
}

bool ts_staging_end(ts_staging *s) {
    bool is_settled = !s->has_journal || s->is_committed || take_all_back(s) == TS_OK;
    // The journal goes first, as it means something else without the draft.
    if (is_settled && (!s->has_journal || ts_journal_remove(&s->place) == TS_OK) && s->has_draft)
        ts_remove_tree(ts_place_side(&s->place, "part").text);
    free_items(s);
    return is_settled;
}

// A journal may have come in an archive, so neither its keys nor links may lead out of the folder.
static bool stays_inside(const ts_staging *s, int number) {
    ts_path path = paths_of(s, number).target;
    for (char *slash; (slash = strrchr(path.text, '/')) > path.text + strlen(s->place.folder);) {
        struct stat info;
        *slash = 0;
        if (lstat(path.text, &info) == 0 && S_ISLNK(info.st_mode))
            return false;
    }
    return is_allowed_key(&s->place, s->items[number].key);
}

static ts_status read_items(ts_staging *s, const ts_journal *journal) {
    int64_t at = TS_JOURNAL_BODY, size = lseek(journal->descriptor, 0, SEEK_END);
    while (s->count < journal->header.count) {
        struct ts_staged_facts facts;
        if (size - at < (int64_t)sizeof facts)
            return ts_journal_fail_damaged(&s->place);
        TS_TRY(ts_file_read(journal->descriptor, at, &facts, sizeof facts));
        at += (int64_t)sizeof facts;
        if (facts.key_length < 1 || facts.key_length > TS_MIN(size - at, PATH_MAX))
            return ts_journal_fail_damaged(&s->place);
        ts_staged *item = TS_APPEND(s->items, s->count);
        if (!item)
            return TS_FAILED;
        *item = (ts_staged){ts_heap_zeros((size_t)facts.key_length + 1, 1), facts};
        if (!item->key ||
            ts_file_read(journal->descriptor, at, item->key, (size_t)facts.key_length))
            return TS_FAILED;
        at += facts.key_length;
        if (!stays_inside(s, s->count - 1))
            return ts_journal_fail_damaged(&s->place);
    }
    return TS_OK;
}

typedef struct {
    bool is_done, is_waiting; // neither, once it has been taken back
    bool is_overtaken;        // by another program, which has written or removed its target
    bool is_restored;         // by such a program, to what it was before
} item_state;

static ts_status examine(const ts_staging *s, int number, item_state *state) {
    const struct ts_staged_facts *facts = &s->items[number].facts;
    item_paths paths = paths_of(s, number);
    bool has_aside = ts_path_exists(paths.aside.text), is_as_left;
    state->is_waiting = ts_path_exists(paths.staged.text);
    state->is_done = !state->is_waiting && has_aside == (facts->had_old != 0);
    if (!ts_path_exists(paths.target.text)) {
        is_as_left = state->is_waiting && (has_aside || !facts->had_old);
    } else if (facts->is_folder) {
        is_as_left = state->is_done || (facts->had_old && !has_aside);
    } else {
        uint64_t found;
        TS_TRY(fingerprint_at(paths.target.text, &found));
        if (state->is_done)
            is_as_left = found == facts->new_fingerprint;
        else
            is_as_left = facts->had_old && found == facts->old_fingerprint;
        state->is_restored =
            state->is_done && !is_as_left && facts->had_old && found == facts->old_fingerprint;
    }
    state->is_overtaken = !is_as_left;
    return TS_OK;
}

// The other program has built on the part of a store that was in place, so the rest must follow.
static ts_status finish_waiting(const ts_staging *s, const item_state *states) {
    for (int i = 0; i < s->count; i++) {
        item_paths paths = paths_of(s, i);
        if (states[i].is_waiting && ts_path_exists(paths.aside.text))
            TS_TRY(ts_file_rename(paths.staged.text, paths.target.text));
        else if (states[i].is_waiting)
            TS_TRY(put_in_place(s, i));
    }
    sync_folders(s);
    return TS_OK;
}

// It may have written the very bytes that we did, which only their time tells.
static ts_status take_back_untouched(const ts_staging *s, const item_state *states) {
    for (int i = s->count - 1; i >= 0; i--) {
        const struct ts_staged_facts *facts = &s->items[i].facts;
        bool is_rewritten = states[i].is_done && !facts->is_folder &&
                            modified_at(paths_of(s, i).target.text) != facts->new_modified;
        if (!states[i].is_overtaken && !is_rewritten)
            TS_TRY(take_back(s, i));
    }
    sync_folders(s);
    return TS_OK;
}

static ts_status settle_items(const ts_staging *s, item_state *states) {
    // Nobody builds on half of a model: a program that has written one file has written them all.
    bool can_finish = !*s->place.name;
    bool all_done = true, overtook_done = false, overtook_other = false;
    for (int i = 0; i < s->count; i++) {
        TS_TRY(examine(s, i, &states[i]));
        all_done &= states[i].is_done;
        can_finish &= (states[i].is_done || states[i].is_waiting) && !states[i].is_restored;
        overtook_done |= states[i].is_overtaken && states[i].is_done;
        overtook_other |= states[i].is_overtaken && !states[i].is_done;
    }
    if (all_done)
        return TS_OK;
    if (!overtook_done && !overtook_other)
        return take_all_back(s);
    if (!overtook_other && can_finish)
        return finish_waiting(s, states);
    if (overtook_done)
        ts_journal_note_overtaken(&s->place);
    return take_back_untouched(s, states);
}

ts_status ts_staging_recover(const ts_journal *journal, const ts_place *place) {
    struct stat draft;
    if (!journal->header.is_sealed)
        return TS_OK;
    if (lstat(ts_place_side(place, "part").text, &draft) || !S_ISDIR(draft.st_mode))
        return ts_journal_fail_damaged(place);
    ts_staging s = {.place = *place};
    s.folder_access = ts_access_of(ts_place_target(place).text);
    item_state *states =
        read_items(&s, journal) ? NULL : ts_heap_zeros((size_t)s.count, sizeof *states);
    ts_status status = states ? settle_items(&s, states) : TS_FAILED;
    free(states);
    free_items(&s);
    return status;
}
