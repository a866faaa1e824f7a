// Tensors as strict JSON. What is missing is null, and an infinity is a string.
#include <stdio.h>
#include <string.h>

#include "io/text/utf8.h"
#include "lua/bind/json.h"
#include "tensor/core/text.h"
#include "tensor/ops/convert.h"
#include "tensor/ops/copy.h"

typedef struct {
    ts_kind kind;
    const ts_tensor *words; // the elements as strings
} cells;

// Replaces the tensor at `index` by its strings.
static cells cells_of(lua_State *L, int index) {
    const ts_tensor *x = tsl_dense(L, index);
    ts_kind kind = ts_dtype_kind(x->dtype);
    TSL_GIVE(L, ts_cast(x, TS_STRING));
    lua_replace(L, index);
    return (cells){kind, tsl_dense(L, index)};
}

static void add_escape(luaL_Buffer *out, unsigned char byte) {
    char escape[sizeof "\\u00ff"];
    if (byte == '"' || byte == '\\')
        snprintf(escape, sizeof escape, "\\%c", byte);
    else if (byte == '\n')
        snprintf(escape, sizeof escape, "\\n");
    else
        snprintf(escape, sizeof escape, "\\u%04x", byte);
    luaL_addstring(out, escape);
}

// Text that would be read as a time or a number starts with an escape, which keeps it text.
static void add_text(luaL_Buffer *out, const char *text, size_t length) {
    bool is_misleading = ts_json_is_time(text, length) || ts_json_is_nonfinite(text, length);
    luaL_addchar(out, '"');
    for (size_t at = 0, size; at < length; at += size) {
        unsigned char byte = (unsigned char)text[at];
        size = byte < 0x80 ? 1 : ts_utf8_decode(text + at, length - at, &(uint32_t){0});
        if (size == 0)
            tsl_error(out->L, "JSON holds only UTF-8, and a text has the byte 0x%02x at %zu", byte,
                      at);
        if (byte < ' ' || byte == '"' || byte == '\\' || (at == 0 && is_misleading))
            add_escape(out, byte);
        else if (size == 1)
            luaL_addchar(out, text[at]);
        else
            luaL_addlstring(out, text + at, size);
    }
    luaL_addchar(out, '"');
}

// pandas takes a column for times only if all are written alike.
static void add_decimals(luaL_Buffer *out, const char *time) {
    static const char zeros[] = ".000000";
    const char *point = strchr(time, '.');
    luaL_addstring(out, zeros + (point ? TS_MIN(strlen(point), strlen(zeros)) : 0));
}

static void add_element(luaL_Buffer *out, cells c, int64_t index) {
    const ts_text *word = ts_text_at(c.words, index);
    const char *text = ts_text_bytes(word);
    if (c.kind == TS_KIND_STRING) {
        add_text(out, text, ts_text_length(word));
    } else if (strcmp(text, "nan") == 0 || strcmp(text, "NaT") == 0) {
        luaL_addstring(out, "null");
    } else if (c.kind == TS_KIND_DATETIME || c.kind == TS_KIND_COMPLEX) {
        luaL_addchar(out, '"');
        luaL_addstring(out, text);
        if (c.kind == TS_KIND_DATETIME)
            add_decimals(out, text);
        luaL_addchar(out, '"');
    } else if (strcmp(text + (*text == '-'), "inf") == 0) {
        luaL_addstring(out, *text == '-' ? "\"-Infinity\"" : "\"Infinity\"");
    } else {
        luaL_addlstring(out, text, ts_text_length(word));
    }
}

// A bracket for each of the last axes that starts at that element.
static void add_brackets(luaL_Buffer *out, const ts_shape *shape, int64_t place, char bracket) {
    for (int axis = shape->rank - 1; axis >= 0 && place % shape->dims[axis] == 0; axis--) {
        luaL_addchar(out, bracket);
        place /= shape->dims[axis];
    }
}

// The element that has that place in nested lists of that shape.
static void add_nested(luaL_Buffer *out, cells c, int64_t index, const ts_shape *shape,
                       int64_t place) {
    if (place > 0)
        luaL_addchar(out, ',');
    add_brackets(out, shape, place, '[');
    add_element(out, c, index);
    add_brackets(out, shape, place + 1, ']');
}

// json_nested(x, shape, place): the part of nested lists that has the elements from that place on
int tsl_json_nested(lua_State *L) {
    ts_shape shape = tsl_integers(L, 2, "the shape");
    int64_t place = luaL_checkinteger(L, 3);
    luaL_argcheck(L, ts_shape_span(&shape, 0, shape.rank) > 0, 2, "is empty");
    cells c = cells_of(L, 1);
    luaL_Buffer out;
    luaL_buffinit(L, &out);
    for (int64_t i = 0; i < c.words->size; i++)
        add_nested(&out, c, i, &shape, place + i);
    luaL_pushresult(&out);
    return 1;
}

typedef struct {
    const char *start;
    cells values;
    ts_shape shape; // of a cell
    int64_t size;
} column;

// json_records(tensors, the text before each, the text after a row, the text between rows). The
// tensors have the rows first, and are replaced in their list.
int tsl_json_records(lua_State *L) {
    int count = (int)luaL_len(L, 1);
    const char *after = luaL_checkstring(L, 3), *between = luaL_checkstring(L, 4);
    column *columns = lua_newuserdatauv(L, (size_t)count * sizeof *columns, 0);
    int64_t rows = 0;
    for (int i = 0, top = lua_gettop(L); i < count; i++, lua_settop(L, top)) {
        lua_geti(L, 2, i + 1);
        lua_geti(L, 1, i + 1);
        column *c = &columns[i];
        *c = (column){luaL_checkstring(L, top + 1), cells_of(L, top + 2)};
        lua_seti(L, 1, i + 1);
        const ts_shape *shape = &c->values.words->shape;
        luaL_argcheck(L, shape->rank > 0 && (i == 0 || shape->dims[0] == rows), 1, "not rows");
        rows = shape->dims[0];
        for (int axis = 1; axis < shape->rank; axis++)
            c->shape.dims[c->shape.rank++] = shape->dims[axis];
        c->size = ts_shape_span(shape, 1, shape->rank);
    }
    luaL_Buffer out;
    luaL_buffinit(L, &out);
    for (int64_t row = 0; row < rows; row++) {
        luaL_addstring(&out, row > 0 ? between : "");
        for (const column *c = columns; c < columns + count; c++) {
            luaL_addstring(&out, c->start);
            for (int64_t i = 0; i < c->size; i++)
                add_nested(&out, c->values, row * c->size + i, &c->shape, i);
        }
        luaL_addstring(&out, after);
    }
    luaL_pushresult(&out);
    return 1;
}
