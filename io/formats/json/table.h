// JSON as columns. A survey finds the columns and counts what their cells could be, the caller
// chooses the dtypes from that, and a second pass fills them. No tree of values is built.
//
// The members of an object are columns of their own, at any depth. A cell is anything else: one
// value, or nested lists, which give the column more axes if they have one shape in all rows.
#ifndef TS_JSON_TABLE_H
#define TS_JSON_TABLE_H

#include "base/arena.h"
#include "io/formats/json/json.h"
#include "tensor/core/datetime.h"

typedef enum {
    TS_JSON_ONE_ROW,        // row
    TS_JSON_ROWS,           // [row, row]
    TS_JSON_LINES,          // row row, up to the end of the text
    TS_JSON_LABELLED_ROWS,  // {"label": row, "label": row}
    TS_JSON_LABELLED_CELLS, // {"column": {"label": cell, "label": cell}}
} ts_json_layout;

// names.c: names, numbered in the order in which they are first seen

typedef struct {
    const char *text;
    size_t length;
    int parent; // a name is another one under each parent
    int mark;   // for the caller
} ts_json_name;

typedef struct {
    ts_json_name *names;
    int count, last;
    int *slots; // a hash table of the numbers, plus 1
    size_t slot_count;
    ts_arena copies; // of those that had escapes
} ts_json_names;

// The number of a name, which is added if it is new; or -1 after a failure.
int ts_json_number_of(ts_json_names *names, int parent, const ts_json_token *name);
void ts_json_names_free(ts_json_names *names);

// cells.c: the values of one column

typedef struct {
    int64_t values; // all but null
    int64_t bools, integers, floats, strings;
    int64_t times, blanks, nonfinite; // strings that are those; a blank is "" or "NaT"
    int64_t negative, beyond_float, beyond_int64, beyond_uint64; // integers
    int64_t rounded; // integers within 64 bits that float64 would round
} ts_json_counts;

ts_status ts_json_count(const ts_json *json, const ts_json_token *value, ts_json_counts *counts);

// Missing values, in the widest dtype of that kind.
ts_tensor *ts_json_blank(ts_dtype dtype, ts_calendar calendar, const ts_shape *shape);

// Fails unless the value fits `dtype`. In a tensor of strings, any other token keeps its JSON.
ts_status ts_json_set(const ts_json *json, const ts_json_token *value, ts_dtype dtype,
                      const ts_tensor *x, int64_t index);

// table.c

enum { TS_JSON_NO_PARENT = -1 };

typedef struct {
    ts_json_counts counts;
    bool has_members;  // in some row it is an object that is not empty
    bool is_irregular; // its lists differ in shape, or hold objects
    int rank;          // of its cells, or -1 if it has only nulls
    int64_t lengths[TS_MAX_RANK - 1];
    int64_t last_row;
    ts_dtype dtype; // set by the caller; TS_NO_DTYPE leaves it out
    ts_tensor *values;
} ts_json_column;

// Column 0 has no name, and holds the rows themselves where they are not objects.
typedef struct {
    ts_json json; // at its start
    ts_json_layout layout;
    bool by_position; // each item of a row that is a list is a column, without a name
    int64_t rows;
    ts_json_names names, labels; // of the columns, and of the rows
    ts_json_column *columns;
    int column_count;
} ts_json_table;

ts_status ts_json_survey(ts_json_table *table);

// That of the rows, and then of the cells unless they are irregular: those are read as text.
ts_shape ts_json_column_shape(const ts_json_table *table, const ts_json_column *column);

ts_status ts_json_fill(ts_json_table *table, ts_calendar calendar);
void ts_json_table_free(ts_json_table *table);

#endif
