// The text form of an index.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "tensor/ops/index.h"

static bool accept(const char **at, const char *word) {
    while (isspace((unsigned char)**at))
        ++*at;
    if (strncmp(*at, word, strlen(word)) != 0)
        return false;
    *at += strlen(word);
    return true;
}

static bool accept_integer(const char **at, int64_t *value) {
    char *end;
    int64_t read = strtoll(*at, &end, 10); // saturates, which is what a slice's end wants
    if (end == *at)
        return false;
    *value = TS_MAX(read, -INT64_MAX);
    *at = end;
    return true;
}

static bool accept_item(const char **at, ts_index_item *item) {
    *item = (ts_index_item){TS_INDEX_SLICE, .slice = {TS_SLICE_OPEN, TS_SLICE_OPEN, 1}};
    if (accept(at, "...")) {
        item->kind = TS_INDEX_ELLIPSIS;
        return true;
    }
    if (accept(at, "None") || accept(at, "newaxis")) {
        item->kind = TS_INDEX_NEW_AXIS;
        return true;
    }
    bool has_start = accept_integer(at, &item->slice.start);
    if (!accept(at, ":")) {
        item->kind = TS_INDEX_INTEGER;
        return has_start;
    }
    accept_integer(at, &item->slice.stop);
    if (accept(at, ":"))
        accept_integer(at, &item->slice.step);
    return true;
}

static bool at_end(const char **at) {
    return accept(at, "") && !**at;
}

ts_status ts_index_parse(ts_index *index, const char *text) {
    const char *at = text;
    ts_index_item item;
    while (accept_item(&at, &item)) {
        TS_TRY(ts_index_append(index, item));
        bool comma = accept(&at, ",");
        if (at_end(&at))
            return TS_OK;
        if (!comma)
            break;
    }
    return ts_fail("cannot read the index \"%.80s\" at character %d: it takes integers, "
                   "start:stop:step, None and ..., between commas",
                   text, (int)(at - text) + 1);
}
