#include <string.h>

#include "base/hash.h"
#include "base/heap.h"
#include "io/formats/json/table.h"

static inline bool same(const ts_json_name *a, const ts_json_name *b) {
    return a->parent == b->parent && a->length == b->length &&
           memcmp(a->text, b->text, a->length) == 0;
}

// Where it is, or where it would go.
static int *slot_of(const ts_json_names *names, const ts_json_name *name) {
    uint64_t hash = ts_hash(name->text, name->length) + (uint64_t)name->parent * 0x9e3779b97f4a7c15;
    for (size_t at = hash ^ hash >> 32;; at++) {
        int *slot = &names->slots[at & (names->slot_count - 1)];
        if (*slot == 0 || same(&names->names[*slot - 1], name))
            return slot;
    }
}

static ts_status make_room(ts_json_names *names) {
    if (2 * (size_t)names->count < names->slot_count)
        return TS_OK;
    size_t count = TS_MAX(2 * names->slot_count, 16);
    int *slots = ts_heap_zeros(count, sizeof *slots);
    if (!slots)
        return TS_FAILED;
    free(names->slots);
    names->slots = slots;
    names->slot_count = count;
    for (int i = 0; i < names->count; i++)
        *slot_of(names, &names->names[i]) = i + 1;
    return TS_OK;
}

static int find_or_add(ts_json_names *names, ts_json_name name, bool is_lasting) {
    // Rows mostly have the same names in the same order.
    int next = names->last + 1 < names->count ? names->last + 1 : 0;
    if (names->count > 0 && same(&names->names[next], &name))
        return next;
    if (make_room(names))
        return -1;
    int *slot = slot_of(names, &name);
    if (*slot == 0) {
        if (!is_lasting)
            name.text = ts_arena_text(&names->copies, name.text, name.length);
        ts_json_name *added = name.text ? TS_APPEND(names->names, names->count) : NULL;
        if (!added)
            return -1;
        *added = name;
        *slot = names->count;
    }
    return *slot - 1;
}

int ts_json_number_of(ts_json_names *names, int parent, const ts_json_token *name) {
    if (!name->has_escapes) {
        names->last = find_or_add(names, (ts_json_name){name->start, name->length, parent}, true);
        return names->last;
    }
    char *text = ts_heap_text(name->start, name->length);
    if (!text)
        return -1;
    names->last =
        find_or_add(names, (ts_json_name){text, ts_json_unescape(name, text), parent}, false);
    free(text);
    return names->last;
}

void ts_json_names_free(ts_json_names *names) {
    free(names->names);
    free(names->slots);
    ts_arena_free(&names->copies);
}
