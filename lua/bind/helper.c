// Questions to the libraries that run in helper processes.
#include "io/helper/helper.h"

#include "base/threads.h"
#include "lua/bind/io.h"

// Starting another helper costs about as much as this many questions.
enum { QUESTIONS_A_HELPER = 256 };

typedef struct {
    ts_helper_kind kind;
    ts_question question;
    const ts_bytes *given;
    ts_bytes *answers;
} asking;

static ts_status ask_some(void *context, int64_t begin, int64_t end) {
    const asking *a = context;
    ts_question question = a->question;
    for (int64_t i = begin; i < end; i++) {
        question.bytes = a->given[i];
        TS_TRY(ts_helper_ask(a->kind, &question, &a->answers[i]));
    }
    return TS_OK;
}

// helper_ask("grib" or "matlab", words, number, room, strings): an answer for each string
static int helper_ask(lua_State *L) {
    static const char *const kinds[] = {"grib", "matlab", NULL};
    asking a = {(ts_helper_kind)luaL_checkoption(L, 1, NULL, kinds),
                {luaL_checkstring(L, 2), luaL_checkinteger(L, 3), luaL_checkinteger(L, 4)}};
    int count = (int)luaL_len(L, 5);
    ts_bytes *given = lua_newuserdatauv(L, (size_t)count * sizeof *given, 0);
    for (int i = 0; i < count; i++) {
        luaL_argexpected(L, lua_rawgeti(L, 5, i + 1) == LUA_TSTRING, 5, "a list of strings");
        given[i] = tsl_bytes_of(L, lua_gettop(L));
        lua_pop(L, 1);
    }
    a.given = given;
    a.answers = tsl_push_bytes(L, count);
    tsl_require(L, ts_parallel_for(count, QUESTIONS_A_HELPER, ask_some, &a) == TS_OK);
    lua_createtable(L, count, 0);
    for (int i = 0; i < count; i++) {
        tsl_push_and_free(L, &a.answers[i]);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

void tsl_open_helper(lua_State *L) {
    static const luaL_Reg functions[] = {{"helper_ask", helper_ask}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
