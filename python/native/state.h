// A Lua state with the shell in it, which any thread may call. Nothing here touches Python, so all
// of it runs without the interpreter's lock.
//
// The bindings have settings for the whole process, so all states take turns.
#ifndef TSP_STATE_H
#define TSP_STATE_H

#include <lua.h>

#include "tensor/core/device.h"

typedef enum { TSP_NIL, TSP_BOOLEAN, TSP_INTEGER, TSP_FLOAT, TSP_TEXT, TSP_TENSOR } tsp_item_kind;

typedef struct {
    tsp_item_kind kind;
    int64_t integer; // also a boolean, and the length of a text
    double number;
    char *text;
    ts_tensor *tensor;
} tsp_item;

// A request or an answer: see shell/embedded.lua. It owns its texts and tensors.
typedef struct {
    size_t count;
    tsp_item *items;
} tsp_stream;

void tsp_stream_clear(tsp_stream *stream);

typedef struct {
    lua_State *lua; // NULL unless it is open
    ts_device *default_device;
} tsp_state;

ts_status tsp_state_open(tsp_state *state);
ts_status tsp_state_ask(tsp_state *state, const tsp_stream *request, tsp_stream *answer);

// Without `may_wait`, it stays open if another thread has the turn.
ts_status tsp_state_close(tsp_state *state, bool may_wait);

// Stops the Lua code that runs for a thread which heeds that flag. Safe in a signal handler.
void tsp_state_interrupt(const atomic_bool *flag);

#endif
