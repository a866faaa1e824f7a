// Reads that have been planned, and threads that do them in the background.
#include "base/threads.h"
#include "lua/bind/io.h"

static void free_task(void *task) {
    ts_task_free(task);
}

static void release_background(void *background) {
    ts_background_release(background);
}

static const tsl_handle_kind task_kind = {"task", free_task};
static const tsl_handle_kind background_kind = {"background", release_background};

ts_task **tsl_push_task(lua_State *L) {
    return (ts_task **)tsl_push_handle(L, &task_kind);
}

ts_task *tsl_task(lua_State *L, int index) {
    return *tsl_handle(L, index, &task_kind);
}

// task_finish(task): its result
static int task_finish(lua_State *L) {
    ts_task *task = tsl_task(L, 1);
    tsl_require(L, ts_task_finish(task) == TS_OK);
    return TSL_GIVE(L, ts_tensor_retain(task->result));
}

static int task_is_done(lua_State *L) {
    lua_pushboolean(L, tsl_task(L, 1)->is_done);
    return 1;
}

// background_new(threads)
static int background_new(lua_State *L) {
    int threads = (int)luaL_checkinteger(L, 1);
    void **slot = tsl_push_handle(L, &background_kind);
    *slot = ts_background_new(threads);
    tsl_require(L, *slot);
    return 1;
}

// background_start(background, task)
static int background_start(lua_State *L) {
    ts_background_start(*tsl_handle(L, 1, &background_kind), tsl_task(L, 2));
    return 0;
}

static int background_wait(lua_State *L) {
    ts_background_wait(*tsl_handle(L, 1, &background_kind));
    return 0;
}

// without_pool(f, ...): calls f on this thread alone, for when the background has all the cores
static int without_pool(lua_State *L) {
    bool before = ts_threads_work_alone(true);
    int status = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
    ts_threads_work_alone(before);
    return status == LUA_OK ? lua_gettop(L) : lua_error(L);
}

void tsl_open_tasks(lua_State *L) {
    static const luaL_Reg functions[] = {{"task_finish", task_finish},
                                         {"task_is_done", task_is_done},
                                         {"background_new", background_new},
                                         {"background_start", background_start},
                                         {"background_wait", background_wait},
                                         {"without_pool", without_pool},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
