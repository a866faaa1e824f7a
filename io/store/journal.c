#include "io/store/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "io/store/access.h"

static const char MAGIC[16] = "tshell journal\n";

static ts_status write_header(const ts_journal *journal) {
    return ts_file_write(journal->descriptor, 0, &journal->header, sizeof journal->header);
}

ts_status ts_journal_create(ts_journal *journal, const ts_place *place) {
    ts_access access = ts_access_of(ts_place_target(place).text);
    journal->descriptor = ts_access_create_file(&access, ts_place_side(place, "journal").text);
    if (journal->descriptor < 0)
        return ts_file_fail_system();
    memcpy(journal->header.magic, MAGIC, sizeof MAGIC);
    journal->header.version = TS_JOURNAL_VERSION;
    return write_header(journal);
}

ts_status ts_journal_seal(ts_journal *journal, const ts_place *place, int64_t count) {
    TS_TRY(ts_file_sync(journal->descriptor));
    journal->header.count = count;
    journal->header.is_sealed = true;
    TS_TRY(write_header(journal));
    int64_t sealed_at = ts_clock_now();
    TS_TRY(ts_file_sync(journal->descriptor));
    ts_folder_sync(place->folder);
    // A reader that came before the seal must see later times on all that the commit touches.
    ts_clock_pass(sealed_at);
    return TS_OK;
}

// In a folder that many share, a stranger could leave a journal, and have us write for them.
static bool is_from_a_writer(const struct stat *journal, const ts_place *place) {
    struct stat target;
    if (journal->st_uid == geteuid() || journal->st_uid == 0)
        return true;
    if (stat(ts_place_target(place).text, &target) && stat(place->folder, &target))
        return false;
    return journal->st_uid == target.st_uid || target.st_mode & S_IWOTH ||
           (target.st_mode & S_IWGRP && journal->st_gid == target.st_gid);
}

static ts_status read_header(ts_journal *journal, const ts_place *place, int64_t size) {
    static const ts_journal_header nothing;
    ts_journal_header *header = &journal->header;
    if (size < (int64_t)sizeof *header)
        return TS_OK;
    TS_TRY(ts_file_read(journal->descriptor, 0, header, sizeof *header));
    if (memcmp(header, &nothing, sizeof nothing) == 0)
        return TS_OK;
    if (memcmp(header->magic, MAGIC, sizeof MAGIC) != 0 || header->version != TS_JOURNAL_VERSION ||
        (header->kind != TS_JOURNAL_PATCH && header->kind != TS_JOURNAL_STAGING) ||
        header->count < 0 || header->count > INT32_MAX || header->stamp.size < 0)
        return ts_journal_fail_damaged(place);
    return TS_OK;
}

ts_status ts_journal_open(ts_journal *journal, const ts_place *place) {
    ts_path path = ts_place_side(place, "journal");
    struct stat info;
    *journal = (ts_journal){.descriptor = -1};
    if (lstat(path.text, &info) || !S_ISREG(info.st_mode) || !is_from_a_writer(&info, place))
        return TS_OK;
    journal->descriptor = ts_file_open(path.text, &info);
    if (journal->descriptor < 0 && ts_error_last_code() == TS_ERROR_MISSING)
        return TS_OK;
    if (journal->descriptor < 0)
        return ts_fail_within("%s", path.text);
    if (read_header(journal, place, info.st_size) == TS_OK)
        return TS_OK;
    ts_journal_close(journal);
    return TS_FAILED;
}

ts_status ts_journal_fail_damaged(const ts_place *place) {
    return ts_fail("a change to it was cut short, and its journal is damaged or from a later "
                   "tshell: remove %s to use it as it is",
                   ts_place_side(place, "journal").text);
}

void ts_journal_note_overtaken(const ts_place *place) {
    ts_notice("%s: a change was cut short, and another program has written there since. What that "
              "wrote is kept, and may hold a part of the change",
              ts_place_target(place).text);
}

ts_status ts_journal_remove(const ts_place *place) {
    if (unlink(ts_place_side(place, "journal").text) && errno != ENOENT)
        return ts_file_fail_system();
    return TS_OK;
}

void ts_journal_close(ts_journal *journal) {
    if (journal->descriptor >= 0)
        close(journal->descriptor);
    journal->descriptor = -1;
}
