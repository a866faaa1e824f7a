#include "io/store/staged.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/heap.h"
#include "io/store/stamp.h"

ts_item_paths ts_staged_paths(const ts_staging *s, int number) {
    ts_path draft = ts_place_side(&s->place, "part");
    return (ts_item_paths){ts_path_format("%s/%s", s->place.folder, s->items[number].key),
                           ts_path_format("%s/%d", draft.text, number),
                           ts_path_format("%s/%d.old", draft.text, number)};
}

bool ts_staged_is_plain_key(const char *key) {
    ts_path parts = ts_path_format("/%s/", key);
    return !strstr(parts.text, "//") && !strstr(parts.text, "/./") && !strstr(parts.text, "/../") &&
           strlen(key) < PATH_MAX - 2;
}

bool ts_staged_is_allowed_key(const ts_place *place, const char *key) {
    bool is_inside = !*place->name;
    return ts_staged_is_plain_key(key) &&
           (is_inside ||
            (!strchr(key, '/') && strncmp(key, place->name, strlen(place->name)) == 0));
}

bool ts_staged_stays_inside(const ts_staging *s, int number) {
    ts_path path = ts_staged_paths(s, number).target;
    for (char *slash; (slash = strrchr(path.text, '/')) > path.text + strlen(s->place.folder);) {
        struct stat info;
        *slash = 0;
        if (lstat(path.text, &info) == 0 && S_ISLNK(info.st_mode))
            return false;
    }
    return ts_staged_is_allowed_key(&s->place, s->items[number].key);
}

ts_status ts_staged_fingerprint(const char *path, uint64_t *fingerprint) {
    struct stat info;
    int descriptor = ts_file_open(path, &info);
    if (descriptor < 0)
        return TS_FAILED;
    ts_status status = ts_fingerprint(descriptor, info.st_size, fingerprint);
    close(descriptor);
    return status;
}

int64_t ts_staged_modified(const char *path) {
    struct stat info;
    if (lstat(path, &info))
        return 0;
    DIR *folder = S_ISDIR(info.st_mode) ? opendir(path) : NULL;
    if (!folder)
        return ts_stamp_of(&info).modified;
    int64_t latest = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (ts_place_hides(entry->d_name))
            continue;
        int64_t modified = ts_staged_modified(ts_path_format("%s/%s", path, entry->d_name).text);
        latest = TS_MAX(latest, modified);
    }
    closedir(folder);
    return latest;
}

// A second link keeps the old file in its place meanwhile, for readers that know of no journal.
ts_status ts_staged_put_in_place(const ts_staging *s, int number) {
    const struct ts_staged_facts *facts = &s->items[number].facts;
    ts_item_paths paths = ts_staged_paths(s, number);
    if (!facts->had_old)
        TS_TRY(ts_access_create_parents(&s->folder_access, paths.target.text,
                                        strlen(s->place.folder)));
    else if (facts->is_folder || link(paths.target.text, paths.aside.text) != 0)
        TS_TRY(ts_file_rename(paths.target.text, paths.aside.text));
    return ts_file_rename(paths.staged.text, paths.target.text);
}

void ts_staged_remove_empty_parents(const ts_staging *s, ts_path path) {
    for (char *slash = strrchr(path.text, '/'); slash > path.text + strlen(s->place.folder);
         slash = strrchr(path.text, '/')) {
        *slash = 0;
        if (rmdir(path.text) && errno != ENOENT)
            return;
    }
}

ts_status ts_staged_take_back(const ts_staging *s, int number) {
    const struct ts_staged_facts *facts = &s->items[number].facts;
    ts_item_paths paths = ts_staged_paths(s, number);
    bool is_in_place = !ts_path_exists(paths.staged.text) && ts_path_exists(paths.target.text);
    if (!facts->had_old) {
        TS_TRY(is_in_place ? ts_file_rename(paths.target.text, paths.staged.text) : TS_OK);
        ts_staged_remove_empty_parents(s, paths.target);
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
void ts_staged_sync_folders(const ts_staging *s) {
    ts_path last = {""};
    for (int i = 0; i < s->count; i++) {
        ts_path path = ts_staged_paths(s, i).target;
        for (char *slash;
             (slash = strrchr(path.text, '/')) >= path.text + strlen(s->place.folder);) {
            bool is_done = strncmp(path.text, last.text, (size_t)(slash - path.text) + 1) == 0;
            *slash = 0;
            if (is_done)
                break;
            ts_folder_sync(path.text);
        }
        last = ts_staged_paths(s, i).target;
    }
}

ts_status ts_staged_take_all_back(const ts_staging *s) {
    for (int i = s->count - 1; i >= 0; i--)
        TS_TRY(ts_staged_take_back(s, i));
    ts_staged_sync_folders(s);
    return TS_OK;
}

void ts_staged_free_all(ts_staging *s) {
    for (int i = 0; i < s->count; i++)
        free(s->items[i].key);
    free(s->items);
}
