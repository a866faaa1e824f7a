// Regular expressions and Unicode's normal forms, for tokenizers.
#include "io/text/unicode.h"

#include "io/text/oniguruma.h"
#include "lua/bind/io.h"

static const ts_unicode *unicode(lua_State *L) {
    const ts_unicode *module = ts_unicode_load();
    tsl_check(L, module ? TS_OK : TS_FAILED);
    return module;
}

static const ts_oniguruma *oniguruma(lua_State *L) {
    const ts_oniguruma *module = ts_oniguruma_load();
    tsl_check(L, module ? TS_OK : TS_FAILED);
    return module;
}

static void destroy_pattern(void *pattern) {
    ((ts_pattern *)pattern)->destroy(pattern);
}

static const tsl_handle_kind pattern_kind = {"pattern", destroy_pattern};

// regex(pattern)
static int regex(lua_State *L) {
    const char *pattern = tsl_name(L, 1, "the pattern");
    const ts_oniguruma *module = oniguruma(L);
    void **slot = tsl_push_handle(L, &pattern_kind);
    tsl_require(L, (*slot = module->compile(pattern)) != NULL);
    return 1;
}

// regex_split(regex, text): a list of what lies before the first match, that match, what lies
// before the next, and so on to what is left. An empty match counts, unless it touches
// the one before.
static int regex_split(lua_State *L) {
    ts_pattern *pattern = *tsl_handle(L, 1, &pattern_kind);
    const ts_oniguruma *module = oniguruma(L);
    size_t size, done = 0;
    const char *text = luaL_checklstring(L, 2, &size);
    lua_Integer count = 0;
    lua_newtable(L);
    for (ts_span span = {0, size}; size > 0 && span.start <= size;
         span = (ts_span){span.end, size}) {
        int found = module->find(pattern, text, &span);
        tsl_require(L, found >= 0);
        if (!found)
            break;
        bool empty = span.start == span.end;
        if (!empty || count == 0 || span.start != done) {
            lua_pushlstring(L, text + done, span.start - done);
            lua_rawseti(L, -2, ++count);
            lua_pushlstring(L, text + span.start, span.end - span.start);
            lua_rawseti(L, -2, ++count);
            done = span.end;
        }
        while (empty && ++span.end < size && (text[span.end] & 0xc0) == 0x80) {
        }
    }
    lua_pushlstring(L, text + done, size - done);
    lua_rawseti(L, -2, ++count);
    return 1;
}

// normal_form(text, composed, compatible)
static int normal_form(lua_State *L) {
    size_t size;
    const char *text = luaL_checklstring(L, 1, &size);
    bool composed = lua_toboolean(L, 2), compatible = lua_toboolean(L, 3);
    const ts_unicode *module = unicode(L);
    ts_bytes *result = tsl_push_bytes(L, 1);
    result->data = module->normalize(text, size, composed, compatible, &result->size);
    tsl_require(L, result->data);
    tsl_push_and_free(L, result);
    return 1;
}

// lower_point(code point)
static int lower_point(lua_State *L) {
    lua_pushinteger(L, unicode(L)->change_case((uint32_t)luaL_checkinteger(L, 1), false));
    return 1;
}

// upper_point(code point)
static int upper_point(lua_State *L) {
    lua_pushinteger(L, unicode(L)->change_case((uint32_t)luaL_checkinteger(L, 1), true));
    return 1;
}

void tsl_open_unicode(lua_State *L) {
    static const luaL_Reg functions[] = {{"regex", regex},
                                         {"regex_split", regex_split},
                                         {"normal_form", normal_form},
                                         {"lower_point", lower_point},
                                         {"upper_point", upper_point},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
