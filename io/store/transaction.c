#include "io/store/transaction.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "io/store/bucket/service.h"
#include "io/store/bucket/upload.h"
#include "io/store/folder.h"
#include "io/store/local.h"
#include "io/store/recover.h"
#include "io/store/turn.h"
#include "io/store/writers.h"

typedef enum { UNDECIDED, NEW_FILE, IN_PLACE, STAGED, OVER } form;

struct ts_transaction {
    ts_upload *upload; // for a bucket, which uses none of the other fields
    ts_place place;
    ts_turn turn;
    form form;
    ts_blob *draft;
    ts_patch *patch;
    ts_staging staging;
    bool depends_on_target;
    ts_stamp target_stamp;
    bool is_settled; // false if a failed commit could not be undone
};

static atomic_int open_count, postponed_signal;

bool ts_transaction_is_open(void) {
    return open_count > 0;
}

bool ts_transaction_postpone_signal(int signal) {
    return open_count > 0 && atomic_exchange(&postponed_signal, signal) == 0;
}

// A file with several names has one turn and one journal: those of the name that is in use.
static ts_status settle_other_name(const ts_place *place) {
    int descriptor = ts_file_open(ts_place_target(place).text, &(struct stat){0});
    if (descriptor < 0)
        return TS_OK;
    ts_place other = ts_patch_journal_place(place, descriptor);
    close(descriptor);
    if (strcmp(ts_place_target(&other).text, ts_place_target(place).text) == 0)
        return TS_OK;
    return ts_settle_place(&other);
}

static ts_status take_turn(ts_transaction *t) {
    struct stat lock;
    TS_TRY(ts_turn_take(&t->turn, &t->place));
    if (ts_recover(&t->place))
        return ts_fail_within("an earlier change was cut short, and cannot be undone");
    TS_TRY(settle_other_name(&t->place));
    if (fstat(t->turn.descriptor, &lock))
        return ts_file_fail_system();
    return ts_folder_begin_turn(&t->place, ts_nanoseconds(lock.st_mtim));
}

static ts_transaction *begin_at(const ts_place *place) {
    ts_transaction *t = ts_heap_zeros(1, sizeof *t);
    if (!t)
        return NULL;
    t->place = t->staging.place = *place;
    t->is_settled = true;
    open_count++;
    if (take_turn(t) == TS_OK)
        return t;
    ts_transaction_end(t);
    return NULL;
}

static ts_transaction *begin_in_bucket(const char *url, bool is_inside) {
    ts_transaction *t = ts_heap_zeros(1, sizeof *t);
    if (!t)
        return NULL;
    open_count++;
    t->upload = ts_upload_begin(url, is_inside);
    if (t->upload)
        return t;
    ts_transaction_end(t);
    return NULL;
}

ts_transaction *ts_transaction_begin(const char *path) {
    if (ts_is_bucket_url(path))
        return begin_in_bucket(path, false);
    ts_place place;
    if (ts_place_find(&place, path))
        return NULL;
    if (!*place.name)
        return ts_fail_null("that is no name for a file");
    ts_sweep(place.folder);
    return begin_at(&place);
}

ts_transaction *ts_transaction_begin_inside(const char *folder) {
    if (ts_is_bucket_url(folder))
        return begin_in_bucket(folder, true);
    ts_place place;
    if (ts_settle_path(folder) || ts_place_inside(&place, folder))
        return NULL;
    ts_sweep(ts_path_format("%s/..", place.folder).text);
    return begin_at(&place);
}

const char *ts_transaction_name(const ts_transaction *t) {
    if (t->upload)
        return ts_upload_name(t->upload);
    return t->place.name;
}

static ts_status choose_form(ts_transaction *t, form chosen) {
    if (t->form != UNDECIDED && (t->form != STAGED || chosen != STAGED))
        return ts_fail("the transaction is over, or has taken another form");
    ts_path draft = ts_place_side(&t->place, "part");
    if (t->form == UNDECIDED && chosen != IN_PLACE && ts_path_exists(draft.text))
        return ts_fail("%s is left from an earlier save, and cannot be removed: remove it first",
                       draft.text);
    t->form = chosen;
    return TS_OK;
}

// Renaming would get past the permissions of what is there.
static ts_status require_replaceable(const char *path, bool is_folder) {
    struct stat info;
    if (stat(path, &info))
        return TS_OK;
    if (S_ISDIR(info.st_mode) != is_folder && (S_ISDIR(info.st_mode) || S_ISREG(info.st_mode)))
        return ts_fail(is_folder ? "that is a file, not a folder" : "that is a folder, not a file");
    if (!S_ISDIR(info.st_mode) && !S_ISREG(info.st_mode))
        return ts_fail("that is a pipe or a device, not a %s", is_folder ? "folder" : "file");
    if (ts_file_is_at(STDOUT_FILENO, path) && (fcntl(STDOUT_FILENO, F_GETFL) & O_APPEND))
        return ts_fail("that is the file that this program's output is being added to");
    return access(path, W_OK) ? ts_file_fail_system() : TS_OK;
}

ts_blob *ts_transaction_replace_file(ts_transaction *t) {
    if (t->upload)
        return ts_upload_replace_file(t->upload);
    ts_path target = ts_place_target(&t->place);
    if (require_replaceable(target.text, false) || choose_form(t, NEW_FILE))
        return NULL;
    ts_access access = ts_access_of(target.text);
    int descriptor = ts_access_create_file(&access, ts_place_side(&t->place, "part").text);
    if (descriptor < 0)
        ts_file_fail_system();
    t->draft = ts_blob_writing(descriptor);
    return t->draft ? ts_blob_retain(t->draft) : NULL;
}

ts_blob *ts_transaction_change_file(ts_transaction *t) {
    if (t->upload)
        return ts_upload_change_file(t->upload);
    if (choose_form(t, IN_PLACE) || ts_writers_wait(ts_place_target(&t->place).text))
        return NULL;
    t->patch = ts_patch_begin(&t->place);
    if (!t->patch && ts_error_last_code() == TS_ERROR_CHANGED &&
        settle_other_name(&t->place) == TS_OK)
        t->patch = ts_patch_begin(&t->place);
    return t->patch ? ts_blob_retain(&t->patch->blob) : NULL;
}

static ts_status prepare_key(ts_transaction *t, const char *key, bool is_folder) {
    TS_TRY(choose_form(t, STAGED));
    if (require_replaceable(ts_path_format("%s/%s", t->place.folder, key).text, is_folder) == TS_OK)
        return TS_OK;
    return strcmp(key, t->place.name) == 0 ? TS_FAILED : ts_fail_within("%s", key);
}

// What follows the folder that was added last, if the key lies in that; or NULL.
static const char *key_in_new_folder(const ts_transaction *t, const char *key) {
    if (t->form != STAGED || t->staging.count == 0)
        return NULL;
    const ts_staged *last = &t->staging.items[t->staging.count - 1];
    size_t length = strlen(last->key);
    bool is_below =
        last->facts.is_folder && strncmp(key, last->key, length) == 0 && key[length] == '/';
    return is_below ? key + length + 1 : NULL;
}

static int create_object(ts_transaction *t, const char *key) {
    const char *inner = key_in_new_folder(t, key);
    if (inner)
        return ts_staging_add_to_folder(&t->staging, inner);
    return prepare_key(t, key, false) ? -1 : ts_staging_add_file(&t->staging, key);
}

ts_blob *ts_transaction_add_file(ts_transaction *t, const char *key) {
    if (t->upload)
        return ts_upload_add_file(t->upload, key);
    return ts_blob_writing(create_object(t, key));
}

ts_status ts_transaction_put(ts_transaction *t, const char *key, const void *bytes, size_t size) {
    if (t->upload)
        return ts_upload_put(t->upload, key, bytes, size);
    int descriptor = create_object(t, key);
    if (descriptor < 0)
        return TS_FAILED;
    ts_status status = ts_file_write(descriptor, 0, bytes, size);
    sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE); // so the commit has less to wait for
    if (close(descriptor) && status == TS_OK)
        return ts_file_fail_system();
    return status;
}

ts_status ts_transaction_add_folder(ts_transaction *t, const char *key) {
    if (t->upload)
        return ts_upload_add_folder(t->upload, key);
    TS_TRY(prepare_key(t, key, true));
    return ts_staging_add_folder(&t->staging, key);
}

static ts_stamp stamp_of_target(const ts_transaction *t) {
    struct stat info;
    return stat(ts_place_target(&t->place).text, &info) == 0 ? ts_stamp_of(&info) : (ts_stamp){0};
}

ts_status ts_transaction_depend_on_target(ts_transaction *t) {
    if (t->upload)
        return ts_upload_depend_on_target(t->upload);
    t->depends_on_target = true;
    t->target_stamp = stamp_of_target(t);
    return TS_OK;
}

ts_blob *ts_transaction_scratch(ts_transaction *t) {
    if (t->upload)
        return ts_upload_scratch();
    return ts_blob_scratch(ts_place_scratch(&t->place));
}

// A program that is writing the old file would go on without a word, and lose it all. One that only
// reads keeps what it has open.
static ts_status commit_new_file(ts_transaction *t) {
    ts_path target = ts_place_target(&t->place);
    TS_TRY(ts_blob_sync(t->draft));
    // The old file may be so new that it is still empty.
    bool is_hdf5 = ts_is_hdf5(target.text) || ts_is_hdf5(ts_place_side(&t->place, "part").text);
    int old = is_hdf5 ? open(target.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    ts_status status = old >= 0 ? ts_turn_lock_target(old, LOCK_SH, true) : TS_OK;
    if (status == TS_OK)
        status = ts_writers_wait(target.text);
    if (status == TS_OK && t->depends_on_target &&
        !ts_stamp_equal(t->target_stamp, stamp_of_target(t)))
        status = ts_file_fail_changed("file");
    if (status == TS_OK)
        status = ts_interrupt_check();
    if (status == TS_OK)
        status = ts_file_rename(ts_place_side(&t->place, "part").text, target.text);
    if (old >= 0)
        close(old);
    if (status == TS_OK)
        ts_folder_sync(t->place.folder);
    return status;
}

// Readers in this process are stopped.
static void end_patch(ts_transaction *t) {
    ts_stamp stamp;
    bool was_sealed = t->patch->journal.header.is_sealed;
    if (ts_patch_end(t->patch, &stamp) && was_sealed)
        ts_local_restamp(t->patch, stamp);
    ts_blob_release(&t->patch->blob);
    t->patch = NULL;
}

// Clears up, with no Ctrl-C and no new message.
static void finish(ts_transaction *t) {
    char message[TS_MESSAGE_SIZE];
    snprintf(message, sizeof message, "%s", ts_error_message());
    bool was_masked = ts_interrupt_mask(true);
    if (t->form == NEW_FILE)
        unlink(ts_place_side(&t->place, "part").text);
    else if (t->form == IN_PLACE && t->patch)
        end_patch(t);
    else if (t->form == STAGED)
        t->is_settled = ts_staging_end(&t->staging);
    ts_blob_release(t->draft);
    t->draft = NULL;
    t->form = OVER;
    ts_interrupt_mask(was_masked);
    ts_error_set("%s", message);
}

static ts_status commit_in_place(ts_transaction *t) {
    TS_TRY(ts_patch_prepare(t->patch));
    ts_local_stop_readers();
    ts_status status = ts_local_keep_old_pages(t->patch);
    bool was_masked = ts_interrupt_mask(true);
    if (status == TS_OK)
        status = ts_patch_apply(t->patch);
    ts_interrupt_mask(was_masked);
    finish(t);
    ts_local_resume_readers();
    return status;
}

static ts_status commit_staged(ts_transaction *t) {
    TS_TRY(ts_staging_prepare(&t->staging));
    TS_TRY(ts_folder_keep_old_objects(&t->staging));
    TS_TRY(ts_interrupt_check());
    bool was_masked = ts_interrupt_mask(true);
    ts_status status = ts_staging_apply(&t->staging);
    ts_interrupt_mask(was_masked);
    return status;
}

ts_status ts_transaction_commit(ts_transaction *t) {
    if (t->upload)
        return ts_upload_commit(t->upload);
    ts_status status = TS_OK;
    if (t->form == NEW_FILE && t->draft)
        status = commit_new_file(t);
    else if (t->form == IN_PLACE && t->patch)
        status = commit_in_place(t);
    else if (t->form == STAGED && t->staging.has_draft)
        status = commit_staged(t);
    else if (t->form != UNDECIDED)
        status = ts_fail("the transaction is over, or has failed");
    finish(t);
    return status;
}

void ts_transaction_end(ts_transaction *t) {
    if (!t)
        return;
    if (t->upload)
        ts_upload_end(t->upload);
    finish(t);
    bool had_turn = t->turn.is_held;
    ts_turn_end(&t->turn);
    if (had_turn)
        ts_folder_end_turn(&t->place, t->is_settled);
    free(t);
    if (--open_count == 0 && postponed_signal)
        ts_turn_end_process(postponed_signal);
}
