// The journal's body has three parts, each with `count` entries in one order: the pages as they are
// to be, the pages as they were, and their numbers.
#include "io/store/overwrite.h"

#include <unistd.h>

#include "base/heap.h"
#include "io/store/pages.h"
#include "io/store/writers.h"

enum { RUN_PAGES = 256, RUN_BYTES = RUN_PAGES * TS_PAGE_BYTES, SECTOR_BYTES = 512 };

typedef enum { NEW_PAGES, OLD_PAGES, NUMBERS } part;

// Pages that follow one another both in the file and in the journal.
typedef struct {
    int64_t slot, offset;
    size_t size;
} run;

static int64_t place_in_journal(const ts_overwrite *b, part which, int64_t slot) {
    return TS_JOURNAL_BODY + (which * b->count + slot) * TS_PAGE_BYTES;
}

// Starts from a run of zeros.
static bool next_run(const ts_overwrite *b, run *r) {
    r->slot += ((int64_t)r->size + TS_PAGE_BYTES - 1) / TS_PAGE_BYTES;
    if (r->slot >= b->count)
        return false;
    int64_t first = b->numbers[r->slot], pages = 1;
    while (pages < RUN_PAGES && r->slot + pages < b->count &&
           b->numbers[r->slot + pages] == first + pages)
        pages++;
    r->offset = first * TS_PAGE_BYTES;
    r->size = (size_t)TS_MIN(pages * TS_PAGE_BYTES, b->old_size - r->offset);
    return true;
}

typedef struct {
    unsigned char current[RUN_BYTES], old[RUN_BYTES], new[RUN_BYTES];
} buffers;

static ts_status save_old_pages(const ts_overwrite *b, buffers *room) {
    for (run r = {0}; next_run(b, &r);) {
        TS_TRY(ts_file_read(b->file, r.offset, room->old, r.size));
        TS_TRY(
            ts_file_write(b->journal, place_in_journal(b, OLD_PAGES, r.slot), room->old, r.size));
    }
    return ts_file_write(b->journal, place_in_journal(b, NUMBERS, 0), b->numbers,
                         (size_t)b->count * sizeof *b->numbers);
}

// The place in a run of the byte at that offset of the file; or -1.
static int64_t place_in_run(const run *r, int64_t offset) {
    int64_t place = offset - r->offset;
    return place >= 0 && place < (int64_t)r->size ? place : -1;
}

static bool is_half_changed(int file) {
    unsigned char version;
    int64_t at = ts_find_version_byte(file);
    return at >= 0 && pread(file, &version, 1, at) == 1 && (version & TS_HALF_CHANGED);
}

static ts_status mark(int file, bool as_half_changed) {
    unsigned char version;
    int64_t at = ts_find_version_byte(file);
    if (at < 0 || is_half_changed(file) == as_half_changed)
        return TS_OK;
    TS_TRY(ts_file_read(file, at, &version, 1));
    version ^= TS_HALF_CHANGED;
    return ts_file_write(file, at, &version, 1);
}

// Only what differs is written, so that undoing needs no room that the commit did not get.
static ts_status put_pages(const ts_overwrite *b, part which, buffers *room) {
    int64_t version_at = ts_find_version_byte(b->file);
    TS_TRY(mark(b->file, b->count > 1));
    for (run r = {0}; next_run(b, &r);) {
        TS_TRY(ts_file_read(b->journal, place_in_journal(b, which, r.slot), room->new, r.size));
        TS_TRY(ts_file_read(b->file, r.offset, room->current, r.size));
        int64_t version = place_in_run(&r, version_at);
        if (version >= 0)
            room->new[version] = room->current[version];
        size_t first = 0, past = r.size;
        while (first < past && room->new[first] == room->current[first])
            first++;
        while (first < past && room->new[past - 1] == room->current[past - 1])
            past--;
        TS_TRY(ts_file_write(b->file, r.offset + (int64_t)first, room->new + first, past - first));
    }
    TS_TRY(mark(b->file, false));
    return ts_file_sync(b->file);
}

typedef struct {
    bool has_old, has_new, has_other;
    int64_t sectors, last_sector; // how many the change alters, and the latest of those
} findings;

static ts_status examine(const ts_overwrite *b, buffers *room, findings *found) {
    int64_t version_at = ts_find_version_byte(b->file);
    for (run r = {0}; next_run(b, &r) && !found->has_other;) {
        TS_TRY(ts_file_read(b->journal, place_in_journal(b, NEW_PAGES, r.slot), room->new, r.size));
        TS_TRY(ts_file_read(b->journal, place_in_journal(b, OLD_PAGES, r.slot), room->old, r.size));
        TS_TRY(ts_file_read(b->file, r.offset, room->current, r.size));
        int64_t version = place_in_run(&r, version_at);
        if (version >= 0)
            room->current[version] &= (unsigned char)~TS_HALF_CHANGED;
        for (size_t i = 0; i < r.size; i++) {
            bool is_old = room->current[i] == room->old[i],
                 is_new = room->current[i] == room->new[i];
            found->has_old |= is_old && !is_new;
            found->has_new |= is_new && !is_old;
            found->has_other |= !is_old && !is_new;
            int64_t sector = (r.offset + (int64_t)i) / SECTOR_BYTES;
            if (is_old != is_new && (found->sectors == 0 || sector != found->last_sector)) {
                found->sectors++;
                found->last_sector = sector;
            }
        }
    }
    // One sector is written whole. So a classic netCDF file's count of records is another program's
    // even if each of its bytes happens to be our old one or our new one.
    found->has_other |= b->count == 1 && found->sectors == 1 && found->has_old && found->has_new;
    return TS_OK;
}

ts_status ts_overwrite_has_old_start(int file, const ts_journal_header *header, bool *result) {
    ts_stamp now;
    uint64_t fingerprint;
    *result = false;
    TS_TRY(ts_stamp_read(file, &now));
    if (now.size < header->stamp.size)
        return TS_OK;
    TS_TRY(ts_fingerprint(file, header->stamp.size, &fingerprint));
    *result = fingerprint == header->fingerprint;
    return TS_OK;
}

ts_status ts_overwrite_cut_back(int file, const ts_journal_header *header) {
    bool tail_is_ours;
    TS_TRY(ts_overwrite_has_old_start(file, header, &tail_is_ours));
    if (!tail_is_ours || lseek(file, 0, SEEK_END) == header->stamp.size)
        return TS_OK;
    return ts_file_resize(file, header->stamp.size);
}

static ts_status read_numbers(const ts_overwrite *b, const ts_place *place, int64_t *numbers) {
    TS_TRY(ts_file_read(b->journal, place_in_journal(b, NUMBERS, 0), numbers,
                        (size_t)b->count * sizeof *numbers));
    for (int64_t i = 0; i < b->count; i++)
        if (numbers[i] < 0 || b->old_size == 0 || numbers[i] > (b->old_size - 1) / TS_PAGE_BYTES)
            return ts_journal_fail_damaged(place);
    return TS_OK;
}

static ts_status settle_pages(const ts_overwrite *b, const ts_journal *journal,
                              const ts_place *place, buffers *room) {
    findings found = {.has_other = lseek(b->file, 0, SEEK_END) < b->old_size};
    TS_TRY(examine(b, room, &found));
    if (found.has_other) {
        ts_journal_note_overtaken(place);
        return mark(b->file, false);
    }
    if (found.has_new && !found.has_old && !is_half_changed(b->file))
        return ts_file_sync(b->file);
    TS_TRY(put_pages(b, OLD_PAGES, room));
    return ts_overwrite_cut_back(b->file, &journal->header);
}

ts_status ts_overwrite_recover(int file, const ts_journal *journal, const ts_place *place) {
    ts_overwrite b = {file, journal->descriptor, journal->header.stamp.size, journal->header.count};
    int64_t needed = place_in_journal(&b, NUMBERS, 0) + b.count * (int64_t)sizeof *b.numbers;
    if (b.count > 0 && lseek(b.journal, 0, SEEK_END) < needed)
        return ts_journal_fail_damaged(place);
    int64_t *numbers = ts_heap_alloc((size_t)b.count, sizeof *numbers);
    buffers *room = numbers ? ts_heap_alloc(1, sizeof *room) : NULL;
    b.numbers = numbers;
    ts_status status = room ? read_numbers(&b, place, numbers) : TS_FAILED;
    if (status == TS_OK)
        status = settle_pages(&b, journal, place, room);
    free(room);
    free(numbers);
    return status;
}

ts_status ts_overwrite_prepare(const ts_overwrite *b) {
    buffers *room = ts_heap_alloc(1, sizeof *room);
    ts_status status = room ? save_old_pages(b, room) : TS_FAILED;
    free(room);
    return status;
}

static ts_status put_all(const ts_overwrite *b, part which) {
    buffers *room = ts_heap_alloc(1, sizeof *room);
    ts_status status = room ? put_pages(b, which, room) : TS_FAILED;
    free(room);
    return status;
}

ts_status ts_overwrite_apply(const ts_overwrite *b) {
    return put_all(b, NEW_PAGES);
}

ts_status ts_overwrite_undo(const ts_overwrite *b) {
    return put_all(b, OLD_PAGES);
}
