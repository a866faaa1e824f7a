#include "io/store/staging.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "io/store/journal.h"
#include "io/store/links.h"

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
    if (!ts_staged_is_allowed_key(&s->place, key))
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
    ts_item_paths paths = ts_staged_paths(s, s->count - 1);
    return create_like(s, paths.staged.text, paths.target.text);
}

ts_status ts_staging_add_folder(ts_staging *s, const char *key) {
    TS_TRY(add_item(s, key, true));
    ts_item_paths paths = ts_staged_paths(s, s->count - 1);
    ts_access access = ts_access_of(paths.target.text);
    return ts_access_create_folder(access.is_known ? &access : &s->folder_access,
                                   paths.staged.text);
}

int ts_staging_add_to_folder(ts_staging *s, const char *inner_key) {
    if (s->count == 0 || !s->items[s->count - 1].facts.is_folder ||
        !ts_staged_is_plain_key(inner_key))
        return ts_fail("'%s' cannot be written there", inner_key);
    ts_item_paths paths = ts_staged_paths(s, s->count - 1);
    ts_path path = ts_path_format("%s/%s", paths.staged.text, inner_key);
    TS_TRY(ts_access_create_parents(&s->folder_access, path.text, strlen(paths.staged.text)));
    return create_like(s, path.text, ts_path_format("%s/%s", paths.target.text, inner_key).text);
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
        ts_item_paths paths = ts_staged_paths(s, i);
        facts->had_old = ts_path_exists(paths.target.text);
        if (facts->is_folder && *s->place.name)
            continue; // a whole store, which may have millions of files
        facts->new_modified = ts_staged_modified(paths.staged.text);
        if (facts->is_folder)
            continue;
        TS_TRY(ts_staged_fingerprint(paths.staged.text, &facts->new_fingerprint));
        if (facts->had_old && ts_staged_fingerprint(paths.target.text, &facts->old_fingerprint))
            return ts_fail_within("%s", s->items[i].key);
    }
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
    ts_item_paths paths = ts_staged_paths(s, 0);
    unsigned how = s->items->facts.had_old ? RENAME_EXCHANGE : RENAME_NOREPLACE;
    return renameat2(AT_FDCWD, paths.staged.text, AT_FDCWD, paths.target.text, how) == 0;
}

// One object changes at one moment anyway. ONNX's readers refuse weights that are a link, and a
// link cannot take the place of a folder, nor stand for another link.
static bool can_use_links(const ts_staging *s) {
    if (*s->place.name || s->count < 2)
        return false;
    for (int i = 0; i < s->count; i++) {
        struct stat info;
        bool is_link =
            lstat(ts_staged_paths(s, i).target.text, &info) == 0 && S_ISLNK(info.st_mode);
        if (is_link || s->items[i].facts.is_folder || !ts_staged_stays_inside(s, i))
            return false;
    }
    return true;
}

static ts_status prepare_links(ts_staging *s) {
    bool is_possible = can_use_links(s);
    if (is_possible)
        TS_TRY(ts_links_begin(&s->place, &s->folder_access, &is_possible));
    for (int i = 0; i < s->count && is_possible; i++)
        TS_TRY(ts_links_prepare(&s->place, i, s->items[i].key, &is_possible));
    if (is_possible)
        TS_TRY(ts_links_show_old(&s->place, &s->file_access));
    s->has_links = is_possible;
    return TS_OK;
}

static ts_status commit_by_links(const ts_staging *s) {
    for (int i = 0; i < s->count; i++) {
        if (!s->items[i].facts.had_old)
            TS_TRY(ts_access_create_parents(&s->folder_access, ts_staged_paths(s, i).target.text,
                                            strlen(s->place.folder)));
        TS_TRY(ts_links_put(&s->place, i, s->items[i].key));
    }
    ts_staged_sync_folders(s);
    return ts_links_show_new(&s->place);
}

static ts_status commit_with_journal(ts_staging *s) {
    ts_journal journal = {.header.kind = TS_JOURNAL_STAGING};
    ts_status status = write_journal(s, &journal);
    ts_journal_close(&journal);
    TS_TRY(status);
    TS_TRY(prepare_links(s));
    if (s->has_links)
        return commit_by_links(s);
    for (int i = 0; i < s->count; i++)
        TS_TRY(ts_staged_put_in_place(s, i));
    ts_staged_sync_folders(s);
    return TS_OK;
}

ts_status ts_staging_apply(ts_staging *s) {
    if (put_lone_folder(s))
        ts_staged_sync_folders(s);
    else
        TS_TRY(commit_with_journal(s));
    s->is_committed = true;
    return TS_OK;
}

// They show the new objects after a commit, and otherwise the old.
static ts_status replace_links(const ts_staging *s) {
    for (int i = 0; i < s->count; i++) {
        TS_TRY(ts_links_replace(&s->place, i, s->items[i].key));
        if (!s->is_committed && !s->items[i].facts.had_old)
            ts_staged_remove_empty_parents(s, ts_staged_paths(s, i).target);
    }
    ts_staged_sync_folders(s);
    for (int i = 0; i < s->count; i++)
        ts_links_forget(&s->place, i);
    return TS_OK;
}

static ts_status settle(const ts_staging *s) {
    if (s->has_links)
        return replace_links(s);
    if (s->has_journal && !s->is_committed)
        return ts_staged_take_all_back(s);
    return TS_OK;
}

bool ts_staging_end(ts_staging *s) {
    bool is_settled = settle(s) == TS_OK;
    // The journal goes first, as it means something else without the draft.
    if (is_settled && (!s->has_journal || ts_journal_remove(&s->place) == TS_OK) && s->has_draft)
        ts_remove_tree(ts_place_side(&s->place, "part").text);
    ts_staged_free_all(s);
    return is_settled;
}
