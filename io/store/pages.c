#include "io/store/pages.h"

#include "base/heap.h"

enum { LEAF_PAGES = 4096 };

static int64_t leaf_count(const ts_pages *pages) {
    return pages->size / TS_PAGE_BYTES / LEAF_PAGES + 1;
}

// Or -1.
static int64_t slot_of(const ts_pages *pages, int64_t number) {
    const int32_t *leaf = pages->table ? pages->table[number / LEAF_PAGES] : NULL;
    return leaf ? leaf[number % LEAF_PAGES] - 1 : -1;
}

static ts_status add_slot(ts_pages *pages, int64_t number) {
    if (!pages->table)
        pages->table = ts_heap_zeros((size_t)leaf_count(pages), sizeof *pages->table);
    if (!pages->table)
        return TS_FAILED;
    int32_t **leaf = &pages->table[number / LEAF_PAGES];
    if (!*leaf)
        *leaf = ts_heap_zeros(LEAF_PAGES, sizeof **leaf);
    int64_t *entry = *leaf ? TS_APPEND(pages->numbers, pages->count) : NULL;
    if (!entry)
        return TS_FAILED;
    *entry = number;
    (*leaf)[number % LEAF_PAGES] = pages->count;
    return TS_OK;
}

// Bytes that follow one another in one of the two files.
typedef struct {
    int descriptor;
    int64_t offset;
    size_t size;
} run;

static run first_run(const ts_pages *pages, int64_t offset, size_t size) {
    int64_t first = offset / TS_PAGE_BYTES, slot = slot_of(pages, first);
    int64_t end = offset + (int64_t)size, past = first + 1;
    while (past * TS_PAGE_BYTES < end &&
           slot_of(pages, past) == (slot < 0 ? -1 : slot + past - first))
        past++;
    size = (size_t)(TS_MIN(end, past * TS_PAGE_BYTES) - offset);
    if (slot < 0)
        return (run){pages->file, offset, size};
    return (run){pages->keeper, pages->start + slot * TS_PAGE_BYTES + offset % TS_PAGE_BYTES, size};
}

ts_status ts_pages_read(const ts_pages *pages, int64_t offset, void *bytes, size_t size) {
    if (pages->count == 0)
        return ts_file_read(pages->file, offset, bytes, size);
    for (size_t done = 0; done < size;) {
        run next = first_run(pages, offset + (int64_t)done, size - done);
        TS_TRY(ts_file_read(next.descriptor, next.offset, (char *)bytes + done, next.size));
        done += next.size;
    }
    return TS_OK;
}

ts_status ts_pages_keep(ts_pages *pages, int64_t number) {
    int64_t offset = number * TS_PAGE_BYTES;
    if (offset >= pages->size || slot_of(pages, number) >= 0)
        return TS_OK;
    char page[TS_PAGE_BYTES] = {0};
    TS_TRY(ts_file_read(pages->file, offset, page,
                        (size_t)TS_MIN(pages->size - offset, TS_PAGE_BYTES)));
    TS_TRY(ts_file_write(pages->keeper, pages->start + (int64_t)pages->count * TS_PAGE_BYTES, page,
                         sizeof page));
    return add_slot(pages, number);
}

ts_status ts_pages_write(ts_pages *pages, int64_t offset, const void *bytes, size_t size) {
    int64_t end = offset + (int64_t)size;
    for (int64_t number = offset / TS_PAGE_BYTES; number * TS_PAGE_BYTES < end; number++) {
        bool is_covered = number * TS_PAGE_BYTES >= offset && (number + 1) * TS_PAGE_BYTES <= end;
        if (slot_of(pages, number) < 0)
            TS_TRY(is_covered ? add_slot(pages, number) : ts_pages_keep(pages, number));
    }
    for (size_t done = 0; done < size;) {
        run next = first_run(pages, offset + (int64_t)done, size - done);
        TS_TRY(ts_file_write(next.descriptor, next.offset, (const char *)bytes + done, next.size));
        done += next.size;
    }
    return TS_OK;
}

void ts_pages_free(ts_pages *pages) {
    for (int64_t i = 0; pages->table && i < leaf_count(pages); i++)
        free(pages->table[i]);
    free(pages->table);
    free(pages->numbers);
}
