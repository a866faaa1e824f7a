// Delimited text.
#include <iconv.h>

#include "io/csv.h"
#include "lua/bind/io.h"
#include "tensor/heap.h"

// csv_read(text, delimiter, rows to pass over, most rows): the cells, and the lines and widths of
// their rows
static int csv_read(lua_State *L) {
    size_t size;
    const char *text = luaL_checklstring(L, 1, &size);
    ts_csv csv = {text, text + size, *luaL_checkstring(L, 2), 1};
    int64_t passed = luaL_checkinteger(L, 3), most = luaL_optinteger(L, 4, INT64_MAX);
    ts_tensor **slots[] = {tsl_push_slot(L), tsl_push_slot(L), tsl_push_slot(L)};
    ts_csv_rows rows = {0};
    bool failed = ts_csv_read(&csv, passed, &rows) || ts_csv_read(&csv, most, &rows);
    *slots[0] = rows.cells, *slots[1] = rows.lines, *slots[2] = rows.widths;
    tsl_require(L, !failed);
    return 3;
}

// csv_numbers(strings, decimal mark): the values, and a table of what ts_csv_numbers counts
static int csv_numbers(lua_State *L) {
    const ts_tensor *column = tsl_dense(L, 1);
    char mark = *luaL_checkstring(L, 2);
    luaL_argexpected(L, column->dtype == TS_STRING, 1, "strings");
    ts_csv_numbers parsed = {0};
    TSL_GIVE(L, ts_csv_parse_numbers(column, mark, &parsed) ? NULL : parsed.values);
    lua_createtable(L, 0, 6);
    tsl_set_integer(L, "numbers", parsed.numbers);
    tsl_set_integer(L, "others", parsed.others);
    tsl_set_integer(L, "first_other", parsed.first_other);
    tsl_set_integer(L, "marked", parsed.marked);
    tsl_set_integer(L, "thousands", parsed.thousands);
    tsl_set_integer(L, "grouped", parsed.grouped);
    return 2;
}

// recode(text, its encoding): as UTF-8
static int recode(lua_State *L) {
    size_t left;
    char *from = (char *)luaL_checklstring(L, 1, &left);
    const char *encoding = tsl_name(L, 2, "the encoding");
    ts_bytes *made = tsl_push_bytes(L, 1);
    size_t room = 4 * left + 4;
    char *to = made->data = ts_heap_alloc(room, 1);
    tsl_require(L, to);
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        ts_error_set("the encoding '%s' is unknown", encoding), tsl_raise_reason(L);
    bool failed = iconv(converter, &from, &left, &to, &room) == (size_t)-1;
    iconv_close(converter);
    if (failed)
        ts_error_set("the text is not %s", encoding), tsl_raise_reason(L);
    made->size = (size_t)(to - made->data);
    tsl_push_and_free(L, made);
    return 1;
}

void tsl_open_csv(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"csv_read", csv_read}, {"csv_numbers", csv_numbers}, {"recode", recode}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
