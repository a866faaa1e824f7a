// The history file, which all of a user's shells share. They take turns at it.
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <readline/history.h>

#include "base/folders.h"
#include "base/heap.h"
#include "io/store/file.h"
#include "io/store/transaction.h"
#include "shell/host.h"

enum { MOST_ENTRIES = 10000, MOST_BYTES = 4 << 20 };

static ts_path history_path;

// With a time stamp before each, entries of several lines come back whole.
static char *as_stored(const HIST_ENTRY *entry) {
    const char *stamp = entry->timestamp && *entry->timestamp == '#' ? entry->timestamp : "#0";
    return ts_heap_format("%s\n%s\n", stamp, entry->line);
}

static ts_status write_entries(ts_blob *out) {
    for (int i = 0; i < history_length; i++) {
        char *stored = as_stored(history_get(history_base + i));
        ts_status status =
            stored ? ts_blob_write(out, out->size, stored, strlen(stored)) : TS_FAILED;
        free(stored);
        TS_TRY(status);
    }
    return TS_OK;
}

// No other shell may add an entry between the reading and the writing.
static void load_and_shorten(void) {
    ts_transaction *t = ts_transaction_begin(history_path.text);
    bool is_loaded = read_history(history_path.text) == 0;
    ts_blob *out = t && is_loaded ? ts_transaction_replace_file(t) : NULL;
    if (out && write_entries(out) == TS_OK)
        ts_transaction_commit(t);
    ts_blob_release(out);
    ts_transaction_end(t);
}

static int open_history(void) {
    return open(history_path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
}

void tsh_history_load(const char *path) {
    history_comment_char = '#';
    history_write_timestamps = 1;
    using_history();
    stifle_history(MOST_ENTRIES);
    history_path = ts_path_format("%s", path);
    if (!*path)
        return;
    ts_make_private_folders(history_path.text);
    int file = open_history();
    bool is_long = file >= 0 && lseek(file, 0, SEEK_END) > MOST_BYTES;
    if (file >= 0)
        close(file);
    if (is_long)
        load_and_shorten();
    else
        read_history(history_path.text);
}

// It is one write, so a kill leaves all or none of it, and the prompt need not wait for the disk.
static void append_whole(const char *stored) {
    int file = open_history();
    if (file < 0)
        return;
    int64_t end = lseek(file, 0, SEEK_END);
    if (ts_file_write(file, end, stored, strlen(stored)))
        ts_file_resize(file, end);
    close(file);
}

// It is stored at once, so that a crash loses none.
void tsh_history_add(const char *entry) {
    const HIST_ENTRY *last = history_get(history_base + history_length - 1);
    if (last && strcmp(last->line, entry) == 0)
        return;
    add_history(entry);
    last = history_get(history_base + history_length - 1);
    if (!*history_path.text || !last)
        return;
    ts_transaction *turn = ts_transaction_begin(history_path.text);
    char *stored = as_stored(last);
    if (stored)
        append_whole(stored);
    free(stored);
    ts_transaction_end(turn);
}
