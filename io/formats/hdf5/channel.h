// One end of the socket between tshell and its HDF5 helper. A failure sticks, and later calls do
// nothing, so a series of them needs one check.
#ifndef TS_H5_CHANNEL_H
#define TS_H5_CHANNEL_H

#include "tensor/core/tensor.h"

enum { H5_BUFFER_BYTES = 64 << 10 };

typedef enum {
    H5_SOUND,
    H5_HUNG_UP,
    H5_GARBLED,
    H5_GAVE_UP, // this end did, on Ctrl-C or for want of memory, and has left a message
} h5_channel_state;

typedef struct {
    int socket;
    h5_channel_state state;
    size_t unsent, taken, received;
    char out[H5_BUFFER_BYTES], in[H5_BUFFER_BYTES];
} h5_channel;

void h5_channel_start(h5_channel *channel, int socket);

// Keeps an earlier failure. Gives TS_FAILED.
ts_status h5_channel_fail(h5_channel *channel, h5_channel_state state);

void h5_send(h5_channel *channel, const void *bytes, size_t size);
void h5_send_text(h5_channel *channel, const char *text); // which may be NULL
void h5_send_tensor(h5_channel *channel, const ts_tensor *x);
ts_status h5_flush(h5_channel *channel);

// Each sends what is waiting first. A text goes to free().
ts_status h5_receive(h5_channel *channel, void *bytes, size_t size);
char *h5_receive_text(h5_channel *channel);
ts_tensor *h5_receive_tensor(h5_channel *channel);

// A tensor in two steps, so that its elements can go into a larger one, from `first` on.
typedef struct {
    ts_dtype dtype;
    ts_shape shape;
} h5_tensor_head;

ts_status h5_receive_head(h5_channel *channel, h5_tensor_head *head, int64_t *count);
ts_status h5_receive_elements(h5_channel *channel, const ts_tensor *x, int64_t first,
                              int64_t count);

// Whether it can be a tensor's. A helper that has gone wrong may send anything.
bool h5_is_shape(const ts_shape *shape);

#endif
