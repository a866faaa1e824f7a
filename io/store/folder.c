#include "io/store/folder.h"

#include <dirent.h>
#include <pthread.h>
#include <search.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/hash.h"
#include "base/heap.h"
#include "io/store/recover.h"
#include "io/store/stamp.h"

// An object that this process has replaced, or added.
typedef struct {
    const char *key;      // which follows the struct
    int64_t offset, size; // in the keeper
} old_object;

// In place of a size. A whole folder is not kept.
enum { WAS_MISSING = -1, WAS_FOLDER = -2 };

typedef struct {
    int64_t first, last;
} period;

typedef struct folder_store {
    ts_store base;
    ts_place place;
    struct stat identity;
    int64_t opened;
    bool has_changed;
    int turn_count;
    period *turns;     // of this process, since then
    void *old_objects; // a tree, for tsearch
    ts_blob *keeper;
    struct folder_store *next;
} folder_store;

// A turn that this process has now.
typedef struct {
    uint64_t folder; // a hash of its path
    int64_t began;
} open_turn;

static folder_store *all;
static open_turn *open_turns;
static int open_turn_count;
static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static int compare_keys(const void *a, const void *b) {
    return strcmp(((const old_object *)a)->key, ((const old_object *)b)->key);
}

static const old_object *find_old(const folder_store *s, const char *key) {
    old_object **found = tfind(&(old_object){key}, &s->old_objects, compare_keys);
    return found ? *found : NULL;
}

// By the time of the last change to its inode, which no program can set.
static bool is_newer(const folder_store *s, const struct stat *info) {
    int64_t changed = ts_nanoseconds(info->st_ctim);
    for (int i = s->turn_count - 1; i >= 0 && changed <= s->turns[i].last; i--)
        if (changed >= s->turns[i].first)
            return false;
    return changed > s->opened;
}

static bool lies_in_replaced_folder(const folder_store *s, const char *key) {
    for (const char *slash = key; s->old_objects && (slash = strchr(slash + 1, '/'));) {
        const old_object *old = find_old(s, ts_path_format("%.*s", (int)(slash - key), key).text);
        if (old && old->size == WAS_FOLDER)
            return true;
    }
    return false;
}

// Its objects keep their times. Its own inode has changed, though no name in it has.
static bool lies_in_moved_folder(const folder_store *s, const char *key) {
    for (const char *slash = key; (slash = strchr(slash + 1, '/'));) {
        struct stat info;
        ts_path path = ts_path_format("%s/%.*s", s->place.folder, (int)(slash - key), key);
        if (stat(path.text, &info) == 0 && is_newer(s, &info) &&
            ts_nanoseconds(info.st_mtim) <= s->opened)
            return true;
    }
    return false;
}

static ts_status require_same_folder(const folder_store *s, const char *key) {
    struct stat now;
    if (s->has_changed ||
        (*key && (lies_in_replaced_folder(s, key) || lies_in_moved_folder(s, key))) ||
        stat(s->place.folder, &now) || !ts_file_is_same(&now, &s->identity))
        return ts_file_fail_changed("store");
    return TS_OK;
}

static ts_status require_long_missing(const folder_store *s, ts_path path) {
    struct stat info;
    char *slash;
    do {
        slash = strrchr(path.text, '/');
        *slash = 0;
    } while (stat(path.text, &info) && slash > path.text);
    return slash == path.text || is_newer(s, &info) ? ts_file_fail_changed("store") : TS_OK;
}

// A missing chunk stands for fill values, but a link that leads nowhere is data that was lost.
static ts_status require_absent(const folder_store *s, const char *key, ts_path path) {
    bool is_dangling = ts_path_exists(path.text);
    TS_TRY(require_long_missing(s, path));
    return is_dangling ? ts_fail("%s is a link to a file that is missing", key) : TS_OK;
}

static ts_status read_object(int descriptor, int64_t total, int64_t offset, int64_t size,
                             ts_bytes *bytes) {
    TS_TRY(ts_range_resolve(total, &offset, &size));
    *bytes = (ts_bytes){ts_buffer_new((size_t)size + 1), (size_t)size};
    return bytes->data ? ts_file_read(descriptor, offset, bytes->data, bytes->size) : TS_FAILED;
}

static ts_status get_current(const folder_store *s, const char *key, int64_t offset, int64_t size,
                             ts_bytes *bytes) {
    ts_path path = ts_path_format("%s/%s", s->place.folder, key);
    struct stat info;
    int descriptor = ts_file_open(path.text, &info);
    if (descriptor < 0)
        return ts_error_last_code() == TS_ERROR_MISSING ? require_absent(s, key, path) : TS_FAILED;
    ts_status status = ts_file_require_content(info.st_size);
    if (status == TS_OK)
        status = read_object(descriptor, info.st_size, offset, size, bytes);
    if (fstat(descriptor, &info) || is_newer(s, &info))
        status = ts_file_fail_changed("store");
    close(descriptor);
    return status;
}

static ts_status get_old(const folder_store *s, const old_object *old, int64_t offset, int64_t size,
                         ts_bytes *bytes) {
    if (old->size == WAS_MISSING)
        return TS_OK;
    TS_TRY(ts_range_resolve(old->size, &offset, &size));
    return ts_blob_load(s->keeper, old->offset + offset, size, bytes);
}

static ts_status get(ts_store *store, const char *key, int64_t offset, int64_t size,
                     ts_bytes *bytes) {
    const folder_store *s = (folder_store *)store;
    *bytes = (ts_bytes){0};
    pthread_rwlock_rdlock(&lock);
    const old_object *old = find_old(s, key);
    ts_status status =
        old ? get_old(s, old, offset, size, bytes) : get_current(s, key, offset, size, bytes);
    if (require_same_folder(s, key))
        status = TS_FAILED;
    pthread_rwlock_unlock(&lock);
    return status ? ts_bytes_discard(bytes) : TS_OK;
}

static ts_status list(ts_store *store, const char *prefix,
                      ts_status (*found)(void *context, const char *name), void *context) {
    const folder_store *s = (folder_store *)store;
    DIR *folder = opendir(ts_path_format("%s/%s", s->place.folder, prefix).text);
    if (!folder) {
        ts_file_fail_system();
        return ts_error_last_code() == TS_ERROR_MISSING ? ts_file_fail_changed("store") : TS_FAILED;
    }
    ts_status status = TS_OK;
    for (const struct dirent *entry; status == TS_OK && (entry = readdir(folder));)
        if (!ts_place_hides(entry->d_name))
            status = found(context, entry->d_name);
    struct stat info;
    if (status == TS_OK && (fstat(dirfd(folder), &info) || is_newer(s, &info)))
        status = ts_file_fail_changed("store");
    closedir(folder);
    return status ? TS_FAILED : require_same_folder(s, prefix);
}

static bool has_newer_object(const folder_store *s, const char *path) {
    struct stat info;
    if (lstat(path, &info))
        return false;
    DIR *folder = S_ISDIR(info.st_mode) ? opendir(path) : NULL;
    if (!folder)
        return is_newer(s, &info);
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(folder));)
        found = !ts_place_hides(entry->d_name) &&
                has_newer_object(s, ts_path_format("%s/%s", path, entry->d_name).text);
    closedir(folder);
    return found;
}

static ts_status require_current(ts_store *store, const char *prefix) {
    const folder_store *s = (folder_store *)store;
    TS_TRY(require_same_folder(s, prefix));
    if (has_newer_object(s, ts_path_format("%s/%s.", s->place.folder, prefix).text))
        return ts_file_fail_changed("store");
    return TS_OK;
}

static void destroy(ts_store *store) {
    folder_store *s = (folder_store *)store, **link = &all;
    pthread_rwlock_wrlock(&lock);
    while (*link != s)
        link = &(*link)->next;
    *link = s->next;
    pthread_rwlock_unlock(&lock);
    tdestroy(s->old_objects, free);
    ts_blob_release(s->keeper);
    free(s->turns);
    free(s);
}

// The time is taken before settling, so any commit that begins unseen leaves later ones. A file
// server's clock may be ahead of ours.
static ts_status take_time(folder_store *s) {
    ts_sweep_place(&s->place);
    if (stat(s->place.folder, &s->identity))
        return ts_file_fail_system();
    s->opened = TS_MAX(ts_clock_now(), ts_nanoseconds(s->identity.st_ctim));
    ts_clock_note(s->opened);
    return ts_settle_place(&s->place);
}

static ts_status join_turn(folder_store *s, int64_t began) {
    period *turn = TS_APPEND(s->turns, s->turn_count);
    if (turn)
        *turn = (period){began, INT64_MAX};
    return turn ? TS_OK : TS_FAILED;
}

static open_turn *open_turn_at(const ts_place *place) {
    for (int i = 0; i < open_turn_count && !*place->name; i++)
        if (open_turns[i].folder == ts_hash_text(place->folder))
            return &open_turns[i];
    return NULL;
}

ts_store *ts_folder_open(const char *path) {
    folder_store *s = ts_heap_zeros(1, sizeof *s);
    if (!s || ts_settle_path(path) || ts_place_inside(&s->place, path) ||
        ts_settle_place(&s->place) || take_time(s)) {
        free(s);
        return NULL;
    }
    s->base = (ts_store){1, get, list, require_current, destroy};
    pthread_rwlock_wrlock(&lock);
    s->next = all;
    all = s;
    const open_turn *turn = open_turn_at(&s->place);
    ts_status status = turn ? join_turn(s, turn->began) : TS_OK;
    pthread_rwlock_unlock(&lock);
    if (status == TS_OK)
        return &s->base;
    destroy(&s->base);
    return NULL;
}

static bool is_reader_of(const folder_store *s, const ts_place *place) {
    return !*place->name && !s->has_changed && strcmp(s->place.folder, place->folder) == 0;
}

static bool is_in_turn(const folder_store *s) {
    return s->turn_count > 0 && s->turns[s->turn_count - 1].last == INT64_MAX;
}

ts_status ts_folder_begin_turn(const ts_place *place, int64_t began) {
    if (*place->name)
        return TS_OK;
    pthread_rwlock_wrlock(&lock);
    open_turn *turn = TS_APPEND(open_turns, open_turn_count);
    ts_status status = turn ? TS_OK : TS_FAILED;
    if (turn)
        *turn = (open_turn){ts_hash_text(place->folder), began};
    for (folder_store *s = all; s && status == TS_OK; s = s->next)
        if (is_reader_of(s, place))
            status = join_turn(s, began);
    pthread_rwlock_unlock(&lock);
    return status;
}

void ts_folder_end_turn(const ts_place *place, bool is_settled) {
    struct stat info;
    bool is_known = is_settled && stat(place->folder, &info) == 0;
    pthread_rwlock_wrlock(&lock);
    open_turn *turn = open_turn_at(place);
    if (turn)
        *turn = open_turns[--open_turn_count];
    for (folder_store *s = all; s; s = s->next) {
        if (!is_reader_of(s, place) || !is_in_turn(s))
            continue;
        s->has_changed = !is_known;
        s->turns[s->turn_count - 1].last = is_known ? ts_nanoseconds(info.st_ctim) : 0;
        ts_clock_note(s->turns[s->turn_count - 1].last);
    }
    pthread_rwlock_unlock(&lock);
}

static ts_status copy_to_keeper(folder_store *s, ts_bytes bytes, old_object *old) {
    if (!s->keeper)
        s->keeper = ts_blob_scratch(ts_place_scratch(&s->place));
    if (!s->keeper)
        return TS_FAILED;
    old->offset = s->keeper->size;
    old->size = (int64_t)bytes.size;
    return ts_blob_write(s->keeper, old->offset, bytes.data, bytes.size);
}

static ts_status remember(folder_store *s, old_object facts) {
    old_object *old = ts_heap_zeros(1, sizeof *old + strlen(facts.key) + 1);
    if (!old)
        return TS_FAILED;
    *old = facts;
    old->key = memcpy(old + 1, facts.key, strlen(facts.key));
    if (tsearch(old, &s->old_objects, compare_keys))
        return TS_OK;
    free(old);
    return ts_fail("out of memory");
}

static ts_status keep_old_object(folder_store *s, const char *key) {
    ts_bytes bytes = {0};
    old_object old = {key, .size = WAS_MISSING};
    ts_status status = get_current(s, key, 0, -1, &bytes);
    s->has_changed = status && ts_error_last_code() == TS_ERROR_CHANGED;
    if (status == TS_OK && bytes.data)
        status = copy_to_keeper(s, bytes, &old);
    free(bytes.data);
    if (status)
        return s->has_changed ? TS_OK : TS_FAILED;
    return remember(s, old);
}

static ts_status keep_for(folder_store *s, const ts_staging *staging) {
    for (int i = 0; i < staging->count && !s->has_changed; i++) {
        const ts_staged *item = &staging->items[i];
        if (find_old(s, item->key))
            continue;
        if (item->facts.is_folder)
            TS_TRY(remember(s, (old_object){item->key, .size = WAS_FOLDER}));
        else
            TS_TRY(keep_old_object(s, item->key));
    }
    return TS_OK;
}

ts_status ts_folder_keep_old_objects(const ts_staging *staging) {
    ts_status status = TS_OK;
    pthread_rwlock_wrlock(&lock);
    for (folder_store *s = all; s && status == TS_OK; s = s->next)
        if (is_reader_of(s, &staging->place) && is_in_turn(s))
            status = keep_for(s, staging);
    pthread_rwlock_unlock(&lock);
    return status;
}
