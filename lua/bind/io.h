// What the bindings of files share. They raise just the reason, since only the Lua side knows the
// file and the member to name.
#ifndef TSL_IO_H
#define TSL_IO_H

#include "io/array/slab.h"
#include "io/array/task.h"
#include "io/store/store.h"
#include "lua/bind/bind.h"

_Noreturn void tsl_raise_reason(lua_State *L);

static inline void tsl_require(lua_State *L, bool succeeded) {
    if (!succeeded)
        tsl_raise_reason(L);
}

// TSL_PUSH, with that way of raising.
int tsl_fill_or_reason(lua_State *L, ts_tensor *x);
#define TSL_GIVE(L, call) (tsl_push_slot(L), tsl_fill_or_reason(L, call))

// Replaces the tensor at `index` by a contiguous one on the host.
const ts_tensor *tsl_dense(lua_State *L, int index);

ts_blob *tsl_blob(lua_State *L, int index);

// NULL for a value that is no handle.
ts_blob *tsl_test_blob(lua_State *L, int index);

// Each pushes a handle that will own one, and gives its slot.
ts_blob **tsl_push_blob(lua_State *L);
ts_store **tsl_push_store(lua_State *L);
ts_task **tsl_push_task(lua_State *L);

ts_store *tsl_store(lua_State *L, int index);
ts_task *tsl_task(lua_State *L, int index);

// The bytes of a string, or of a tensor of numbers. They stay on the stack.
ts_bytes tsl_bytes_of(lua_State *L, int index);

// Pushes a userdata that frees these bytes if they are still set when it is collected.
ts_bytes *tsl_push_bytes(lua_State *L, int count);

// Pushes the bytes as a string, and frees them.
void tsl_push_and_free(lua_State *L, ts_bytes *bytes);

// A slab is {start = {...}, count = {...}, step = {...}}.
ts_slab tsl_slab(lua_State *L, int index);

// Each reads a field of the table at `index`. Nil gives an empty list, or 0.
ts_shape tsl_field_integers(lua_State *L, int index, const char *name);
int64_t tsl_field_integer(lua_State *L, int index, const char *name);

void tsl_open_helper(lua_State *L);
void tsl_open_remote(lua_State *L);
void tsl_open_tiff(lua_State *L);

#endif
