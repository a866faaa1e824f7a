// JSON as columns: see io/formats/json/table.h.
#include "io/formats/json/table.h"

#include "base/heap.h"
#include "lua/bind/json.h"
#include "tensor/core/text.h"

// The arguments of json_table, and what it keeps above them.
enum { LAYOUT = 3, BY_POSITION, CALENDAR, CHOOSE, HANDLE, COLUMNS };

static void destroy(void *table) {
    ts_json_table_free(table);
}

static void set_flag(lua_State *L, const char *field, bool value) {
    lua_pushboolean(L, value);
    lua_setfield(L, -2, field);
}

static void push_column(lua_State *L, const ts_json_table *table, int number) {
    const ts_json_column *column = &table->columns[number];
    const ts_json_name *name = &table->names.names[number];
    lua_createtable(L, 0, 24);
    if (name->parent >= 0) {
        lua_pushlstring(L, name->text, name->length);
        lua_setfield(L, -2, "key");
        lua_rawgeti(L, COLUMNS, name->parent + 1);
        lua_setfield(L, -2, "parent");
    } else if (number > 0) {
        tsl_set_integer(L, "position", TS_JSON_NO_PARENT - name->parent);
    }
    ts_shape shape = ts_json_column_shape(table, column);
    tsl_push_integers(L, shape.dims, shape.rank);
    lua_setfield(L, -2, "shape");
    set_flag(L, "has_members", column->has_members);
    set_flag(L, "is_irregular", column->is_irregular);
    tsl_set_integer(L, "count", column->counts.values);
#define SET_COUNT(field) tsl_set_integer(L, #field, column->counts.field)
    SET_COUNT(bools);
    SET_COUNT(integers);
    SET_COUNT(floats);
    SET_COUNT(strings);
    SET_COUNT(times);
    SET_COUNT(blanks);
    SET_COUNT(nonfinite);
    SET_COUNT(negative);
    SET_COUNT(beyond_float);
    SET_COUNT(beyond_int64);
    SET_COUNT(beyond_uint64);
    SET_COUNT(rounded);
#undef SET_COUNT
}

static ts_tensor *labels_of(const ts_json_names *labels) {
    ts_tensor *x = ts_tensor_new(&ts_cpu, TS_STRING, TS_SHAPE(labels->count));
    for (int i = 0; x && i < labels->count; i++)
        x = ts_tensor_checked(x, ts_text_set(x, i, labels->names[i].text, labels->names[i].length));
    return x;
}

// json_table(text, offset, layout, by position, calendar, choose): the columns, and the labels of
// the rows. A column has its counts, its `shape`, and its `key` and `parent` or its `position`.
// choose(columns) gives a `read_as` to each that is wanted, and those then get their `values`.
int tsl_json_table(lua_State *L) {
    static const tsl_handle_kind kind = {"table", destroy};
    static const char *const layouts[] = {"one row",       "rows",           "lines",
                                          "labelled rows", "labelled cells", NULL};
    ts_json_table wanted = {tsl_json_place(L),
                            (ts_json_layout)luaL_checkoption(L, LAYOUT, NULL, layouts),
                            lua_toboolean(L, BY_POSITION)};
    ts_calendar calendar;
    tsl_require(L, ts_calendar_parse(luaL_checkstring(L, CALENDAR), &calendar) == TS_OK);
    lua_settop(L, CHOOSE);
    void **slot = tsl_push_handle(L, &kind);
    lua_toclose(L, HANDLE);
    ts_json_table *table = *slot = ts_heap_zeros(1, sizeof *table);
    tsl_require(L, table);
    *table = wanted;
    tsl_require(L, ts_json_survey(table) == TS_OK);

    lua_createtable(L, table->column_count, 0);
    for (int i = 0; i < table->column_count; i++) {
        push_column(L, table, i);
        lua_rawseti(L, COLUMNS, i + 1);
    }
    lua_pushvalue(L, CHOOSE);
    lua_pushvalue(L, COLUMNS);
    lua_call(L, 1, 0);
    for (int i = 0; i < table->column_count; i++, lua_settop(L, COLUMNS)) {
        lua_rawgeti(L, COLUMNS, i + 1);
        lua_getfield(L, -1, "read_as");
        table->columns[i].dtype = tsl_dtype(L, lua_gettop(L), TS_NO_DTYPE);
    }

    tsl_require(L, ts_json_fill(table, calendar) == TS_OK);
    for (int i = 0; i < table->column_count; i++, lua_settop(L, COLUMNS)) {
        lua_rawgeti(L, COLUMNS, i + 1);
        if (table->columns[i].values) {
            TSL_GIVE(L, ts_tensor_retain(table->columns[i].values));
            lua_setfield(L, -2, "values");
        }
    }
    TSL_GIVE(L, labels_of(&table->labels));
    return 2;
}
