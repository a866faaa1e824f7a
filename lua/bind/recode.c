// From bytes to text.
#include <iconv.h>
#include <string.h>
#include <strings.h>

#include "base/heap.h"
#include "io/text/utf8.h"
#include "lua/bind/io.h"
#include "tensor/core/text.h"

static const char BYTE_ORDER_MARK[] = "\xef\xbb\xbf";

static bool starts_with(const char *bytes, size_t size, const char *start, size_t length) {
    return size >= length && memcmp(bytes, start, length) == 0;
}

static const char *declared_encoding(const char *bytes, size_t size) {
    if (starts_with(bytes, size, "\xff\xfe\0\0", 4) || starts_with(bytes, size, "\0\0\xfe\xff", 4))
        return "UTF-32";
    if (starts_with(bytes, size, "\xff\xfe", 2) || starts_with(bytes, size, "\xfe\xff", 2))
        return "UTF-16";
    return "UTF-8";
}

// `text` is what came before the fault.
static _Noreturn void raise_not_encoded(lua_State *L, const char *text, size_t size,
                                        const char *encoding) {
    size_t line = 1;
    for (size_t i = 0; i < size; i++)
        line += text[i] == '\n' || (text[i] == '\r' && (i + 1 == size || text[i + 1] != '\n'));
    ts_error_set("line %zu is not %s", line, encoding);
    ts_error_set_code(TS_ERROR_ENCODING);
    tsl_raise_reason(L);
}

static void check_utf8(lua_State *L, const char *text, size_t size) {
    for (size_t at = 0; at < size;) {
        uint64_t eight = UINT64_MAX;
        if (size - at >= sizeof eight)
            memcpy(&eight, text + at, sizeof eight);
        if (!(eight & UINT64_C(0x8080808080808080))) {
            at += sizeof eight; // all ASCII
            continue;
        }
        uint32_t point;
        size_t length = ts_utf8_decode(text + at, size - at, &point);
        if (length == 0)
            raise_not_encoded(L, text, at, "UTF-8");
        at += length;
    }
}

static ts_status open_converter(const char *from, const char *to, iconv_t *converter) {
    *converter = iconv_open(to, from);
    if ((intptr_t)*converter == -1)
        return ts_fail("the encoding '%s' is unknown: iconv -l lists the names",
                       strcmp(to, "UTF-8") == 0 ? from : to);
    return TS_OK;
}

static size_t room_for(size_t size) {
    return 4 * size + 8;
}

// Gives whether all of it could be converted. `made` has room_for(size) bytes, and gets its size.
static bool convert(iconv_t converter, const char *bytes, size_t size, ts_bytes *made) {
    char *from = (char *)bytes, *to = made->data;
    size_t room = room_for(size);
    // The second call gives a last letter that was held back in case an accent followed.
    bool failed = iconv(converter, &from, &size, &to, &room) == (size_t)-1 ||
                  iconv(converter, NULL, NULL, &to, &room) == (size_t)-1;
    made->size = (size_t)(to - made->data);
    return !failed;
}

static void push_converted(lua_State *L, const char *bytes, size_t size, const char *encoding) {
    ts_bytes *made = tsl_push_bytes(L, 1);
    made->data = ts_heap_alloc(room_for(size), 1);
    tsl_require(L, made->data);
    iconv_t converter;
    if (open_converter(encoding, "UTF-8", &converter))
        tsl_raise_reason(L);
    bool converted = convert(converter, bytes, size, made);
    iconv_close(converter);
    if (!converted)
        raise_not_encoded(L, made->data, made->size, encoding);
    tsl_push_and_free(L, made);
}

static ts_tensor *converted_strings(const ts_tensor *strings, const char *from, const char *to) {
    size_t longest = 0;
    for (int64_t i = 0; i < strings->size; i++)
        longest = TS_MAX(longest, ts_text_length(ts_text_at(strings, i)));
    iconv_t converter;
    if (open_converter(from, to, &converter))
        return NULL;
    ts_bytes made = {ts_heap_alloc(room_for(longest), 1), 0};
    ts_tensor *result = made.data ? ts_tensor_new(&ts_cpu, TS_STRING, &strings->shape) : NULL;
    for (int64_t i = 0; result && i < strings->size; i++) {
        const ts_text *text = ts_text_at(strings, i);
        ts_status status = convert(converter, ts_text_bytes(text), ts_text_length(text), &made)
                               ? ts_text_set(result, i, made.data, made.size)
                               : ts_fail("a string cannot be converted from %s to %s", from, to);
        result = ts_tensor_checked(result, status);
    }
    free(made.data);
    iconv_close(converter);
    return result;
}

// recode_strings(strings, their encoding, the one wanted)
static int recode_strings(lua_State *L) {
    const ts_tensor *strings = tsl_dense(L, 1);
    luaL_argexpected(L, strings->dtype == TS_STRING, 1, "strings");
    const char *from = tsl_name(L, 2, "the encoding"), *to = tsl_name(L, 3, "the encoding");
    return TSL_GIVE(L, converted_strings(strings, from, to));
}

// without_mark(text): without the byte-order mark of UTF-8. It takes what is on top of the stack.
static int without_mark(lua_State *L) {
    size_t size, mark = strlen(BYTE_ORDER_MARK);
    const char *text = luaL_checklstring(L, lua_gettop(L), &size);
    if (starts_with(text, size, BYTE_ORDER_MARK, mark))
        lua_pushlstring(L, text + mark, size - mark);
    return 1;
}

// recode(bytes, their encoding): as UTF-8, with no byte-order mark. Without an encoding they are
// UTF-8, unless they start with the mark of UTF-16 or UTF-32.
static int recode(lua_State *L) {
    size_t size;
    const char *text = luaL_checklstring(L, 1, &size);
    const char *encoding =
        lua_isnoneornil(L, 2) ? declared_encoding(text, size) : tsl_name(L, 2, "the encoding");
    if (strcasecmp(encoding, "UTF-8") == 0) {
        check_utf8(L, text, size); // which saves a copy of a large text
        lua_pushvalue(L, 1);
    } else {
        push_converted(L, text, size, encoding);
    }
    return without_mark(L);
}

void tsl_open_recode(lua_State *L) {
    lua_pushcfunction(L, recode);
    lua_setfield(L, -2, "recode");
    lua_pushcfunction(L, without_mark);
    lua_setfield(L, -2, "without_mark");
    lua_pushcfunction(L, recode_strings);
    lua_setfield(L, -2, "recode_strings");
}
