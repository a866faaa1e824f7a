// Other contents for some pages of a file, kept in a second file. A change in place holds back its
// new bytes in these, and a reader keeps the old bytes that such a change has replaced.
#ifndef TS_PAGES_H
#define TS_PAGES_H

#include "io/store/file.h"

enum { TS_PAGE_BYTES = 4096 };

// The caller sets the first four fields, and owns the descriptors. The rest start as zeros.
typedef struct {
    int file, keeper;
    int64_t size;  // of the file, as far as pages cover it
    int64_t start; // where the first slot is in the keeper
    int count;
    int64_t *numbers; // of the page in each slot
    int32_t **table;  // for each page its slot plus 1, or 0; in leaves that are made as needed
} ts_pages;

// Each takes a range within `size`. Reading gives the file's own bytes for pages that are not kept.
ts_status ts_pages_read(const ts_pages *pages, int64_t offset, void *bytes, size_t size);
ts_status ts_pages_write(ts_pages *pages, int64_t offset, const void *bytes, size_t size);

// Keeps what a page has in the file now, unless it is kept already.
ts_status ts_pages_keep(ts_pages *pages, int64_t number);

void ts_pages_free(ts_pages *pages);

#endif
