// A hash table from names to numbers.
#ifndef TS_NAMES_H
#define TS_NAMES_H

#include "base/error.h"

typedef struct {
    size_t mask;
    struct ts_name_slot {
        const char *name; // borrowed
        int number;
    } * slots;
} ts_names;

// With room for `most` names. It is freed by free(names->slots).
ts_status ts_names_init(ts_names *names, size_t most);

// The slot that has the name, or the empty one where it would go.
struct ts_name_slot *ts_names_slot(const ts_names *names, const char *name);

#endif
