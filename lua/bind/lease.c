// The scopes of GPU functions. Whether work goes to the card follows the coroutine that runs.
#include "gpu/lease/lease.h"

#include <pwd.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/interrupt.h"
#include "gpu/lease/residence.h"
#include "lua/bind/bind.h"
#include "lua/bind/library.h"
#include "tensor/fuse/deferred.h"

// From so many bytes on, it is cheaper to collect garbage than to copy it home.
enum { WORTH_YOUNG_COLLECTION = 1 << 20, WORTH_FULL_COLLECTION = 8 << 20 };

static const char SCOPE[] = "GPU scope", HOST_SCOPE[] = "host scope", CARD_SCOPE[] = "card scope";

typedef struct scope {
    LIST_ENTRY(scope) of_open;
    lua_State *coroutine; // NULL once it has ended
    uint32_t epoch;
    tsl_gpu_mode before;
} scope;

static LIST_HEAD(, scope) open_scopes; // the newest first
static tsl_gpu_mode mode, resumers_mode;

static void set_mode(tsl_gpu_mode next) {
    if (next.epoch || mode.epoch)
        ts_lease_enter(next.epoch, next.on_host);
    mode = next;
}

static scope *scope_of(const lua_State *coroutine) {
    scope *s = LIST_FIRST(&open_scopes);
    while (s && s->coroutine != coroutine)
        s = LIST_NEXT(s, of_open);
    return s;
}

// Recorded work must be done while its operands are still on the card.
static ts_status finish_work(void) {
    ts_device *card = ts_context.card;
    bool before = ts_interrupt_mask(true);
    ts_status status =
        card && (ts_deferred_run_all() || card->synchronize(card)) ? TS_FAILED : TS_OK;
    ts_deferred_abandon(card);
    ts_interrupt_mask(before);
    return status;
}

static ts_status end(scope *s, bool later) {
    LIST_REMOVE(s, of_open);
    s->coroutine = NULL;
    return ts_lease_release(s->epoch, later);
}

tsl_gpu_switch tsl_gpu_resume(const lua_State *coroutine) {
    tsl_gpu_switch saved = {mode, resumers_mode};
    resumers_mode = mode;
    if (scope_of(coroutine))
        set_mode((tsl_gpu_mode){scope_of(coroutine)->epoch});
    return saved;
}

// A coroutine that has failed does not close its scopes.
void tsl_gpu_return(lua_State *coroutine, tsl_gpu_switch saved) {
    if (mode.epoch != saved.mode.epoch)
        finish_work();
    set_mode(saved.mode);
    resumers_mode = saved.resumers_mode;
    while (coroutine && lua_status(coroutine) > LUA_YIELD && scope_of(coroutine))
        end(scope_of(coroutine), false);
}

void tsl_gpu_describe_overrun(void) {
    ts_lease_check_time(mode.epoch);
}

static void collect_garbage(lua_State *L) {
    if (ts_residence_result_bytes() >= WORTH_YOUNG_COLLECTION)
        lua_gc(L, LUA_GCSTEP, 0);
    if (ts_residence_result_bytes() >= WORTH_FULL_COLLECTION)
        lua_gc(L, LUA_GCCOLLECT);
}

// The second argument is the error that is on its way, if any.
static int close_scope(lua_State *L) {
    scope *s = luaL_checkudata(L, 1, SCOPE);
    if (!s->coroutine)
        return 0;
    bool last = ts_lease_is_last(s->epoch), unwinding = !lua_isnoneornil(L, 2);
    tsl_gpu_mode after = s->before;
    const scope *outer = LIST_NEXT(s, of_open);
    while (outer && outer->coroutine != s->coroutine)
        outer = LIST_NEXT(outer, of_open);
    after.epoch = outer ? outer->epoch : resumers_mode.epoch;
    if (last)
        collect_garbage(L);
    ts_status status = after.epoch != mode.epoch ? finish_work() : TS_OK;
    if (status == TS_OK && last)
        status = ts_lease_check_time(s->epoch);
    lua_pushstring(L, status ? ts_error_message() : NULL);
    set_mode(after);
    if ((end(s, false) || status) && !unwinding)
        tsl_error(L, "%s", status ? lua_tostring(L, -1) : ts_error_message());
    return 0;
}

// A finalizer may run in the middle of any operation, so it leaves the work to the keeper.
static int collect_scope(lua_State *L) {
    scope *s = luaL_checkudata(L, 1, SCOPE);
    if (s->coroutine)
        end(s, true);
    return 0;
}

// gpu_scope(seconds, halves, most wait): holds the lease until it is closed
static int gpu_scope(lua_State *L) {
    ts_lease_request request = {luaL_checknumber(L, 1), luaL_checknumber(L, 3),
                                luaL_checkinteger(L, 2) == 2 ? 2 : 1};
    tsl_interrupt_install(L);
    scope *s = lua_newuserdatauv(L, sizeof *s, 1);
    *s = (scope){.before = mode};
    luaL_setmetatable(L, SCOPE);
    lua_pushthread(L);
    lua_setiuservalue(L, -2, 1);
    tsl_check(L, ts_lease_hold(&request, tsl_interrupt_overrun, &s->epoch));
    s->coroutine = L;
    LIST_INSERT_HEAD(&open_scopes, s, of_open);
    set_mode((tsl_gpu_mode){s->epoch});
    return 1;
}

static int close_host_scope(lua_State *L) {
    (void)L;
    set_mode((tsl_gpu_mode){mode.epoch});
    return 0;
}

// on_host(): until it is closed, tensors stay on the host as they do outside a GPU function
static int on_host(lua_State *L) {
    if (!ts_context.card)
        return 0;
    lua_newuserdatauv(L, 0, 0);
    luaL_setmetatable(L, HOST_SCOPE);
    set_mode((tsl_gpu_mode){mode.epoch, true});
    return 1;
}

static int close_card_scope(lua_State *L) {
    (void)L;
    set_mode((tsl_gpu_mode){mode.epoch, true});
    return 0;
}

// back_on_card(): until it is closed, it undoes on_host
static int back_on_card(lua_State *L) {
    if (!mode.epoch || !mode.on_host)
        return 0;
    lua_newuserdatauv(L, 0, 0);
    luaL_setmetatable(L, CARD_SCOPE);
    set_mode((tsl_gpu_mode){mode.epoch});
    return 1;
}

// leased_device(): its name, inside a GPU function
static int leased_device(lua_State *L) {
    lua_pushstring(L, ts_context.card ? ts_context.card->name : NULL);
    return 1;
}

static void push_claim(lua_State *L, const ts_claim *claim) {
    const int64_t *fields = claim->fields;
    const struct passwd *user = getpwuid((uid_t)fields[TS_CLAIM_USER]);
    bool holds = fields[TS_CLAIM_HOLDS];
    lua_createtable(L, 0, 8);
    tsl_set_integer(L, "process", fields[TS_CLAIM_PROCESS]);
    if (user)
        lua_pushstring(L, user->pw_name);
    else
        lua_pushfstring(L, "%I", (lua_Integer)fields[TS_CLAIM_USER]);
    lua_setfield(L, -2, "user");
    tsl_set_text(L, "size", fields[TS_CLAIM_HALVES] == 2 ? "xlarge" : "large");
    const char *state = fields[TS_CLAIM_URGENT] ? "overdue" : "waiting";
    if (fields[TS_CLAIM_IDLE])
        state = "idle";
    else if (holds)
        state = "running";
    else if (!ts_claim_is_waiting(claim))
        state = "stopped";
    tsl_set_text(L, "state", state);
    tsl_set_integer(L, "duration", fields[TS_CLAIM_DURATION]);
    tsl_set_integer(L, "elapsed", ts_claims_now() - fields[holds ? TS_CLAIM_SEEN : TS_CLAIM_ASKED]);
    tsl_set_integer(L, "key", fields[TS_CLAIM_HOLDS]);
}

// gpu_claims(): every process's claim in the queue's order, with times in milliseconds; and their
// folder
static int gpu_claims(lua_State *L) {
    static const tsl_handle_kind kind = {"claims", free};
    void **items = tsl_push_handle(L, &kind);
    ts_own_claim reader;
    ts_claims claims = {0};
    ts_status status = ts_claim_open(&reader, false) ? TS_FAILED : ts_claims_read(&reader, &claims);
    ts_claim_close(&reader);
    *items = claims.items;
    tsl_check(L, status);
    ts_claims_sort(&claims);
    lua_createtable(L, claims.count, 0);
    for (int i = 0; i < claims.count; i++) {
        push_claim(L, &claims.items[i]);
        lua_rawseti(L, -2, i + 1);
    }
    lua_pushstring(L, ts_claims_folder());
    return 2;
}

static int shut_down(lua_State *L) {
    (void)L;
    ts_lease_shut_down();
    return 0;
}

// The keeper must be gone before the state is, and with it perhaps this library.
static int watch_state(lua_State *L) {
    lua_newuserdatauv(L, 0, 0);
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, shut_down);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &open_scopes);
    luaL_newmetatable(L, SCOPE);
    luaL_setfuncs(
        L, (const luaL_Reg[]){{"__close", close_scope}, {"__gc", collect_scope}, {NULL, NULL}}, 0);
    luaL_newmetatable(L, HOST_SCOPE);
    luaL_setfuncs(L, (const luaL_Reg[]){{"__close", close_host_scope}, {NULL, NULL}}, 0);
    luaL_newmetatable(L, CARD_SCOPE);
    luaL_setfuncs(L, (const luaL_Reg[]){{"__close", close_card_scope}, {NULL, NULL}}, 0);
    return 0;
}

void tsl_open_lease(lua_State *L) {
    static const luaL_Reg functions[] = {{"gpu_scope", gpu_scope},
                                         {"on_host", on_host},
                                         {"back_on_card", back_on_card},
                                         {"leased_device", leased_device},
                                         {"gpu_claims", gpu_claims},
                                         {"prepare_leases", watch_state},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
