// Both passes are one walk, which tells each cell its row and its column.
#include "io/formats/json/table.h"

#include <stdio.h>

#include "base/heap.h"
#include "base/interrupt.h"

// Rows that each have other names would make a table that is nearly all missing values.
enum { FREE_CELLS = 1 << 20, CELLS_FOR_EACH_BYTE = 64 };
enum { UNSEEN = -1, ROWS_BETWEEN_POLLS = 1 << 12 };

typedef struct {
    ts_json_table *table;
    ts_json json;
    bool fills;
    int64_t row;
} walk;

static void set_rank(ts_json_column *column, int rank) {
    column->is_irregular |= column->rank != UNSEEN && column->rank != rank;
    column->rank = rank;
}

static ts_status survey_cell(walk *w, ts_json_column *column, const ts_json_token *value,
                             int axis) {
    if (value->kind < TS_JSON_LIST) {
        set_rank(column, axis);
        return ts_json_count(&w->json, value, &column->counts);
    }
    if (value->kind == TS_JSON_OBJECT || axis == TS_COUNT(column->lengths)) {
        column->is_irregular = true;
        return ts_json_skip(&w->json, value->kind, axis);
    }
    ts_json_items items = {TS_JSON_LIST};
    while (ts_json_next(&w->json, &items))
        TS_TRY(survey_cell(w, column, &items.value, axis + 1));
    if (items.count == 0)
        set_rank(column, axis + 1);
    column->is_irregular |= column->lengths[axis] != UNSEEN && column->lengths[axis] != items.count;
    column->lengths[axis] = items.count;
    return items.status;
}

static ts_status fill_values(walk *w, const ts_json_column *column, const ts_json_token *value,
                             int64_t *index) {
    if (value->kind != TS_JSON_LIST)
        return ts_json_set(&w->json, value, column->dtype, column->values, (*index)++);
    ts_json_items items = {TS_JSON_LIST};
    while (ts_json_next(&w->json, &items))
        TS_TRY(fill_values(w, column, &items.value, index));
    return items.status;
}

static ts_status fill_cell(walk *w, const ts_json_column *column, ts_json_token value) {
    if (column->values && !column->is_irregular) {
        int64_t index = w->row * (column->values->size / w->table->rows);
        return fill_values(w, column, &value, &index);
    }
    TS_TRY(ts_json_skip(&w->json, value.kind, 0));
    if (value.kind == TS_JSON_LIST)
        value.length = (size_t)(w->json.at - value.start);
    return column->values ? ts_json_set(&w->json, &value, TS_STRING, column->values, w->row)
                          : TS_OK;
}

// Gives its number, or -1 after a failure.
static int column_named(walk *w, int parent, const ts_json_token *name) {
    ts_json_table *t = w->table;
    int number = ts_json_number_of(&t->names, parent, name);
    if (number < t->column_count)
        return number;
    if (number > TS_JSON_MOST_COLUMNS)
        return ts_json_fail(&w->json, "there are more than 262,144 columns");
    ts_json_column *column = TS_APPEND(t->columns, t->column_count);
    if (!column)
        return -1;
    *column = (ts_json_column){.rank = UNSEEN, .last_row = UNSEEN, .dtype = TS_NO_DTYPE};
    for (int axis = 0; axis < TS_COUNT(column->lengths); axis++)
        column->lengths[axis] = UNSEEN;
    if (parent >= 0)
        t->columns[parent].has_members = true;
    return number;
}

static ts_status fail_on_repeat(const walk *w, const ts_json_token *name) {
    char problem[128];
    snprintf(problem, sizeof problem, "the name '%.*s' is repeated", (int)TS_MIN(name->length, 60),
             name->start);
    return ts_json_fail(&w->json, problem);
}

static ts_status visit(walk *w, int number, const ts_json_token *value, int depth);

// An item of a list has no name, and its position stands in for its parent.
static ts_status visit_members(walk *w, int parent, ts_json_kind kind, int depth) {
    if (depth >= TS_JSON_DEEPEST)
        return ts_json_fail(&w->json, "the JSON is nested too deeply");
    ts_json_items items = {kind, .name.start = ""};
    while (ts_json_next(&w->json, &items)) {
        int number = column_named(
            w, kind == TS_JSON_LIST ? TS_JSON_NO_PARENT - (int)items.count : parent, &items.name);
        if (number < 0)
            return TS_FAILED;
        if (!w->fills && w->table->columns[number].last_row == w->row)
            return fail_on_repeat(w, &items.name);
        w->table->columns[number].last_row = w->row;
        TS_TRY(visit(w, number, &items.value, depth + 1));
    }
    return items.status;
}

static ts_status visit(walk *w, int number, const ts_json_token *value, int depth) {
    if (value->kind == TS_JSON_OBJECT ||
        (value->kind == TS_JSON_LIST && number == 0 && w->table->by_position))
        return visit_members(w, number, value->kind, depth);
    if (value->kind == TS_JSON_NULL || (value->kind == TS_JSON_NUMBER && *value->start == 'N'))
        return TS_OK;
    ts_json_column *column = &w->table->columns[number];
    return w->fills ? fill_cell(w, column, *value) : survey_cell(w, column, value, 0);
}

static ts_status visit_row(walk *w, int number, const ts_json_token *value) {
    if (w->row % ROWS_BETWEEN_POLLS == 0)
        TS_TRY(ts_interrupt_check());
    if (number == 0) // so that the first column is the one that is tried first
        w->table->names.last = 0;
    w->table->rows = TS_MAX(w->table->rows, w->row + 1);
    return visit(w, number, value, 0);
}

static ts_status walk_lines(walk *w) {
    for (ts_json_token value; !ts_json_at_end(&w->json); w->row++) {
        TS_TRY(ts_json_value(&w->json, &value));
        TS_TRY(visit_row(w, 0, &value));
    }
    return TS_OK;
}

static ts_status walk_rows(walk *w) {
    ts_json_items items = {TS_JSON_LIST};
    for (; ts_json_next(&w->json, &items); w->row++)
        TS_TRY(visit_row(w, 0, &items.value));
    return items.status;
}

// A label is marked with the last column that had it.
static ts_status walk_labelled(walk *w, int number) {
    ts_json_items items = {TS_JSON_OBJECT};
    while (ts_json_next(&w->json, &items)) {
        w->row = ts_json_number_of(&w->table->labels, TS_JSON_NO_PARENT, &items.name);
        if (w->row < 0)
            return TS_FAILED;
        ts_json_name *label = &w->table->labels.names[w->row];
        if (!w->fills && label->mark == number + 1)
            return fail_on_repeat(w, &items.name);
        label->mark = number + 1;
        TS_TRY(visit_row(w, number, &items.value));
    }
    return items.status;
}

static ts_status walk_columns(walk *w) {
    ts_json_items items = {TS_JSON_OBJECT};
    while (ts_json_next(&w->json, &items)) {
        int known = w->table->column_count, number = column_named(w, 0, &items.name);
        if (number < 0)
            return TS_FAILED;
        if (!w->fills && number < known)
            return fail_on_repeat(w, &items.name);
        if (items.value.kind != TS_JSON_OBJECT)
            return ts_json_fail(&w->json,
                                "expected a column, as an object of cells by their labels");
        TS_TRY(walk_labelled(w, number));
    }
    return items.status;
}

static ts_status walk_all(walk *w) {
    ts_json_layout layout = w->table->layout;
    if (layout == TS_JSON_LINES)
        return walk_lines(w);
    ts_json_token top;
    TS_TRY(ts_json_value(&w->json, &top));
    if (layout == TS_JSON_ONE_ROW)
        return visit_row(w, 0, &top);
    if (layout == TS_JSON_ROWS)
        return top.kind == TS_JSON_LIST ? walk_rows(w) : ts_json_fail(&w->json, "expected a list");
    if (top.kind != TS_JSON_OBJECT)
        return ts_json_fail(&w->json, "expected an object");
    return layout == TS_JSON_LABELLED_ROWS ? walk_labelled(w, 0) : walk_columns(w);
}

ts_shape ts_json_column_shape(const ts_json_table *table, const ts_json_column *column) {
    ts_shape shape = {1, {table->rows}};
    for (int axis = 0; !column->is_irregular && axis < column->rank; axis++)
        shape.dims[shape.rank++] = column->lengths[axis];
    return shape;
}

ts_status ts_json_survey(ts_json_table *table) {
    walk w = {table, table->json};
    if (column_named(&w, TS_JSON_NO_PARENT, &(ts_json_token){.start = ""}) < 0)
        return TS_FAILED;
    TS_TRY(walk_all(&w));
    double cells = 0;
    for (int i = 0; i < table->column_count; i++) {
        ts_shape shape = ts_json_column_shape(table, &table->columns[i]);
        cells += (double)table->rows * (double)ts_shape_span(&shape, 1, shape.rank);
    }
    if (cells > FREE_CELLS + CELLS_FOR_EACH_BYTE * (double)(w.json.at - table->json.at))
        return ts_fail("its rows have so little in common that they would make %.0f cells", cells);
    return TS_OK;
}

ts_status ts_json_fill(ts_json_table *table, ts_calendar calendar) {
    for (int i = 0; i < table->column_count; i++) {
        ts_json_column *column = &table->columns[i];
        ts_shape shape = ts_json_column_shape(table, column);
        if (column->is_irregular && column->dtype != TS_NO_DTYPE)
            column->dtype = TS_STRING;
        if (column->dtype != TS_NO_DTYPE)
            TS_TRY(
                ts_tensor_replace(&column->values, ts_json_blank(column->dtype, calendar, &shape)));
    }
    return walk_all(&(walk){table, table->json, .fills = true});
}

void ts_json_table_free(ts_json_table *table) {
    for (int i = 0; i < table->column_count; i++)
        ts_tensor_release(table->columns[i].values);
    free(table->columns);
    ts_json_names_free(&table->names);
    ts_json_names_free(&table->labels);
    free(table);
}
