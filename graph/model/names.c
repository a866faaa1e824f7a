#include "graph/model/names.h"

#include <string.h>

#include "base/hash.h"
#include "base/heap.h"

ts_status ts_names_init(ts_names *names, size_t most) {
    size_t size = 2;
    while (size <= 2 * most)
        size *= 2;
    *names = (ts_names){size - 1, ts_heap_zeros(size, sizeof *names->slots)};
    return names->slots ? TS_OK : TS_FAILED;
}

struct ts_name_slot *ts_names_slot(const ts_names *names, const char *name) {
    uint64_t hash = ts_hash_text(name);
    size_t at = (hash ^ hash >> 32) & names->mask;
    while (names->slots[at].name && strcmp(names->slots[at].name, name) != 0)
        at = (at + 1) & names->mask;
    return &names->slots[at];
}
