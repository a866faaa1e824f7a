#include "io/store/patch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/heap.h"
#include "io/store/overwrite.h"
#include "io/store/turn.h"
#include "io/store/writers.h"

// While it has a journal, a file has this attribute: the name that was used. It may have others, or
// be renamed.
static const char NAME_IN_USE[] = "user.tshell.journal";

static ts_status require_open(const ts_patch *p) {
    return p->descriptor >= 0 ? TS_OK : ts_fail("the change has ended");
}

static size_t part_in_old(const ts_patch *p, int64_t offset, size_t size) {
    return (size_t)TS_MIN(TS_MAX(p->before.st_size - offset, 0), (int64_t)size);
}

static ts_status read_patched(ts_blob *blob, int64_t offset, void *bytes, size_t size) {
    const ts_patch *p = (ts_patch *)blob;
    size_t old = part_in_old(p, offset, size);
    TS_TRY(require_open(p));
    TS_TRY(ts_pages_read(&p->pages, offset, bytes, old));
    return ts_file_read(p->descriptor, offset + (int64_t)old, (char *)bytes + old, size - old);
}

// HDF5 writes a whole chunk to add one row. Pages that stay as they are need no journal.
static ts_status hold_back(ts_patch *p, int64_t offset, const char *bytes, size_t size) {
    char current[16 * TS_PAGE_BYTES];
    for (size_t done = 0; done < size;) {
        int64_t at = offset + (int64_t)done;
        size_t length = TS_MIN(size - done, sizeof current - (size_t)(at % TS_PAGE_BYTES));
        TS_TRY(ts_pages_read(&p->pages, at, current, length));
        if (memcmp(current, bytes + done, length) != 0)
            TS_TRY(ts_pages_write(&p->pages, at, bytes + done, length));
        done += length;
    }
    return TS_OK;
}

static ts_status write_patched(ts_blob *blob, int64_t offset, const void *bytes, size_t size) {
    ts_patch *p = (ts_patch *)blob;
    size_t old = part_in_old(p, offset, size);
    TS_TRY(require_open(p));
    TS_TRY(hold_back(p, offset, bytes, old));
    return ts_file_write(p->descriptor, offset + (int64_t)old, (const char *)bytes + old,
                         size - old);
}

// Old bytes are never cut off. No format that is changed in place minds a few more at its end.
static ts_status resize_patched(ts_blob *blob, int64_t size) {
    const ts_patch *p = (ts_patch *)blob;
    TS_TRY(require_open(p));
    size = TS_MAX(size, p->before.st_size);
    if (size != blob->size)
        TS_TRY(ts_file_resize(p->descriptor, size));
    blob->size = size;
    return TS_OK;
}

static void destroy_patch(ts_blob *blob) {
    ts_pages_free(&((ts_patch *)blob)->pages);
    free(blob);
}

static ts_status start(ts_patch *p) {
    ts_path target = ts_place_target(&p->place);
    p->descriptor = open(target.text, O_RDWR | O_CLOEXEC | O_NONBLOCK);
    if (p->descriptor < 0)
        return ts_file_fail_system();
    TS_TRY(ts_turn_lock_target(p->descriptor, LOCK_EX, true));
    if (fstat(p->descriptor, &p->before))
        return ts_file_fail_system();
    if (!S_ISREG(p->before.st_mode))
        return ts_fail("that is not a file");
    ts_place in_use = ts_patch_journal_place(&p->place, p->descriptor);
    if (ts_path_exists(ts_place_side(&in_use, "journal").text)) {
        ts_error_set("%s is in the way", ts_place_side(&in_use, "journal").text);
        ts_error_set_code(TS_ERROR_CHANGED);
        return TS_FAILED;
    }
    ts_journal_header *header = &p->journal.header;
    header->kind = TS_JOURNAL_PATCH;
    header->stamp = ts_stamp_of(&p->before);
    header->inode = p->before.st_ino;
    TS_TRY(ts_fingerprint(p->descriptor, p->before.st_size, &header->fingerprint));
    fsetxattr(p->descriptor, NAME_IN_USE, target.text, strlen(target.text), 0);
    TS_TRY(ts_journal_create(&p->journal, &p->place));
    p->pages = (ts_pages){p->descriptor, p->journal.descriptor, p->before.st_size, TS_JOURNAL_BODY};
    p->blob.size = p->before.st_size;
    return TS_OK;
}

static void close_files(ts_patch *p, bool removes_journal) {
    if (removes_journal && p->journal.descriptor >= 0 && ts_journal_remove(&p->place) == TS_OK)
        fremovexattr(p->descriptor, NAME_IN_USE);
    ts_journal_close(&p->journal);
    if (p->descriptor >= 0)
        close(p->descriptor);
    p->descriptor = -1;
}

ts_patch *ts_patch_begin(const ts_place *place) {
    ts_patch *p = ts_heap_zeros(1, sizeof *p);
    if (!p)
        return NULL;
    p->blob = (ts_blob){1, .read = read_patched, .write = write_patched, .resize = resize_patched,
                        .destroy = destroy_patch};
    p->place = *place;
    p->journal.descriptor = -1;
    if (start(p) == TS_OK)
        return p;
    close_files(p, true);
    destroy_patch(&p->blob);
    return NULL;
}

static ts_overwrite body_of(const ts_patch *p) {
    return (ts_overwrite){p->descriptor, p->journal.descriptor, p->before.st_size, p->pages.count,
                          p->pages.numbers};
}

static ts_status require_undisturbed(const ts_patch *p) {
    bool is_undisturbed;
    TS_TRY(ts_overwrite_has_old_start(p->descriptor, &p->journal.header, &is_undisturbed));
    if (is_undisturbed && ts_file_is_at(p->descriptor, ts_place_target(&p->place).text))
        return TS_OK;
    return ts_fail(
        "another program has written the file meanwhile, without a lock: check what it added");
}

ts_status ts_patch_prepare(ts_patch *p) {
    TS_TRY(require_undisturbed(p));
    ts_overwrite b = body_of(p);
    TS_TRY(ts_overwrite_prepare(&b));
    return p->blob.size > p->before.st_size ? ts_file_sync(p->descriptor) : TS_OK;
}

ts_status ts_patch_apply(ts_patch *p) {
    const int64_t second = 1000000000;
    ts_stamp old = p->journal.header.stamp, now;
    TS_TRY(ts_journal_seal(&p->journal, &p->place, p->pages.count));
    // The syncs have taken most of the time, so this is the last good moment to look.
    TS_TRY(ts_writers_require_none_classic(p->descriptor));
    TS_TRY(require_undisturbed(p));
    p->has_written_pages = true;
    ts_overwrite b = body_of(p);
    TS_TRY(ts_overwrite_apply(&b));
    // Readers need another stamp, also from a file system that keeps whole seconds.
    if (ts_stamp_read(p->descriptor, &now) == TS_OK && ts_stamp_equal(now, old) &&
        old.modified % second == 0)
        ts_stamp_set_modified(p->descriptor, old.modified + 2 * second);
    p->is_committed = true;
    return TS_OK;
}

static ts_status undo(const ts_patch *p) {
    const ts_journal_header *header = &p->journal.header;
    bool was_only_longer = false;
    ts_overwrite b = body_of(p);
    if (p->has_written_pages)
        TS_TRY(ts_overwrite_undo(&b));
    else if (lseek(p->descriptor, 0, SEEK_END) > header->stamp.size)
        TS_TRY(ts_overwrite_has_old_start(p->descriptor, header, &was_only_longer));
    TS_TRY(ts_overwrite_cut_back(p->descriptor, header));
    // Those who have it open have seen nothing of the change, and can go on.
    if (was_only_longer)
        ts_stamp_set_modified(p->descriptor, header->stamp.modified);
    return TS_OK;
}

bool ts_patch_end(ts_patch *p, ts_stamp *stamp) {
    bool is_settled = (p->is_committed || undo(p) == TS_OK) && !ts_stamp_read(p->descriptor, stamp);
    close_files(p, is_settled);
    return is_settled;
}

static bool has_inode(const char *path, uint64_t inode) {
    struct stat info;
    return lstat(path, &info) == 0 && S_ISREG(info.st_mode) && info.st_ino == inode;
}

ts_path ts_patch_find_file(const ts_journal *journal, const ts_place *place) {
    ts_path found = ts_place_target(place);
    DIR *folder = has_inode(found.text, journal->header.inode) ? NULL : opendir(place->folder);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        ts_path path = ts_path_format("%s/%s", place->folder, entry->d_name);
        if (entry->d_ino == journal->header.inode && has_inode(path.text, journal->header.inode) &&
            strstr(entry->d_name, TS_SIDE_PREFIX) != entry->d_name)
            found = path;
    }
    if (folder)
        closedir(folder);
    return found;
}

ts_status ts_patch_recover(const ts_journal *journal, const ts_place *place, bool for_writer) {
    int file =
        open(ts_patch_find_file(journal, place).text, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (file < 0)
        return errno == ENOENT || errno == EISDIR ? TS_OK : ts_file_fail_system();
    bool is_sealed = journal->header.is_sealed;
    // A reader can do without undoing what is not sealed. A writer cannot, and the lock may still
    // be that of the killed one, which loses its locks one by one.
    ts_status status = ts_turn_lock_target(file, LOCK_EX, is_sealed || for_writer);
    if (status == TS_OK && is_sealed)
        status = ts_overwrite_recover(file, journal, place);
    else if (status == TS_OK)
        status = ts_overwrite_cut_back(file, &journal->header);
    if (status == TS_OK)
        fremovexattr(file, NAME_IN_USE);
    close(file);
    return status;
}

ts_place ts_patch_journal_place(const ts_place *place, int descriptor) {
    char name[PATH_MAX] = {0};
    ts_place other;
    ts_journal journal;
    struct stat info;
    if (fgetxattr(descriptor, NAME_IN_USE, name, sizeof name - 1) <= 0 ||
        ts_place_find(&other, name))
        return *place;
    if (ts_file_is_at(descriptor, name))
        return other;
    // It has been renamed, or else it is a copy.
    if (strcmp(other.folder, place->folder) != 0 || fstat(descriptor, &info) ||
        ts_journal_open(&journal, &other))
        return *place;
    bool is_its_own =
        journal.header.kind == TS_JOURNAL_PATCH && journal.header.inode == info.st_ino;
    ts_journal_close(&journal);
    return is_its_own ? other : *place;
}

bool ts_patch_is_pending(const ts_place *place, int descriptor, ts_stamp *stamp) {
    ts_journal journal;
    ts_place in_use = ts_patch_journal_place(place, descriptor);
    struct stat info;
    bool is_pending = false;
    if (ts_journal_open(&journal, &in_use) == TS_OK && journal.header.kind == TS_JOURNAL_PATCH &&
        !journal.header.is_sealed && fstat(descriptor, &info) == 0 &&
        info.st_ino == journal.header.inode)
        ts_overwrite_has_old_start(descriptor, &journal.header, &is_pending);
    if (is_pending)
        *stamp = journal.header.stamp;
    ts_journal_close(&journal);
    return is_pending;
}
