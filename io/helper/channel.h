// One end of the socket between tshell and a helper process. A failure sticks, and later calls do
// nothing, so a series of them needs one check.
#ifndef TS_CHANNEL_H
#define TS_CHANNEL_H

#include "tensor/core/tensor.h"

enum { TS_CHANNEL_BUFFER_BYTES = 64 << 10 };

typedef enum {
    TS_CHANNEL_SOUND,
    TS_CHANNEL_HUNG_UP,
    TS_CHANNEL_GARBLED,
    TS_CHANNEL_GAVE_UP, // this end did, on Ctrl-C or for want of memory, and has left a message
} ts_channel_state;

typedef struct {
    int socket;
    ts_channel_state state;
    size_t unsent, taken, received;
    char out[TS_CHANNEL_BUFFER_BYTES], in[TS_CHANNEL_BUFFER_BYTES];
} ts_channel;

void ts_channel_start(ts_channel *channel, int socket);

// Keeps an earlier failure. Gives TS_FAILED.
ts_status ts_channel_fail(ts_channel *channel, ts_channel_state state);

void ts_channel_send(ts_channel *channel, const void *bytes, size_t size);
void ts_channel_send_text(ts_channel *channel, const char *text); // which may be NULL
void ts_channel_send_tensor(ts_channel *channel, const ts_tensor *x);
ts_status ts_channel_flush(ts_channel *channel);

// Each sends what is waiting first. A text goes to free().
ts_status ts_channel_receive(ts_channel *channel, void *bytes, size_t size);
char *ts_channel_receive_text(ts_channel *channel);
ts_tensor *ts_channel_receive_tensor(ts_channel *channel);

// A tensor in two steps, so that its elements can go into a larger one, from `first` on.
typedef struct {
    ts_dtype dtype;
    ts_shape shape;
} ts_tensor_head;

ts_status ts_channel_receive_head(ts_channel *channel, ts_tensor_head *head, int64_t *count);
ts_status ts_channel_receive_elements(ts_channel *channel, const ts_tensor *x, int64_t first,
                                      int64_t count);

// Whether it can be a tensor's. A helper that has gone wrong may send anything.
bool ts_channel_is_shape(const ts_shape *shape);

#endif
