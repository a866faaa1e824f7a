#include "io/formats/hdf5/channel.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "io/store/stamp.h"
#include "tensor/core/device.h"
#include "tensor/core/text.h"

// Ctrl-C may reach another thread, so a wait looks for it this often.
enum { POLL_MILLISECONDS = 20 };

// Most answers come sooner than a sleeping process can be woken. So for this long a receiver only
// offers its core to others, and looks again.
enum { EAGER_NANOSECONDS = 300 * 1000 };

void h5_channel_start(h5_channel *c, int socket) {
    c->socket = socket;
    c->state = H5_SOUND;
    c->unsent = c->taken = c->received = 0;
}

ts_status h5_channel_fail(h5_channel *c, h5_channel_state state) {
    if (c->state == H5_SOUND)
        c->state = state;
    return TS_FAILED;
}

// After a call that has moved nothing.
static void wait_for(h5_channel *c, ssize_t result, short event) {
    if (result == 0 || (errno != EAGAIN && errno != EINTR))
        h5_channel_fail(c, H5_HUNG_UP);
    else if (poll(&(struct pollfd){c->socket, event, 0}, 1, POLL_MILLISECONDS) < 1 &&
             ts_interrupt_check())
        h5_channel_fail(c, H5_GAVE_UP);
}

static void send_now(h5_channel *c, const char *bytes, size_t size) {
    while (size > 0 && c->state == H5_SOUND) {
        ssize_t sent = send(c->socket, bytes, size, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent <= 0) {
            wait_for(c, sent, POLLOUT);
            continue;
        }
        bytes += sent;
        size -= (size_t)sent;
    }
}

ts_status h5_flush(h5_channel *c) {
    send_now(c, c->out, c->unsent);
    c->unsent = 0;
    return c->state == H5_SOUND ? TS_OK : TS_FAILED;
}

void h5_send(h5_channel *c, const void *bytes, size_t size) {
    if (size > sizeof c->out - c->unsent)
        h5_flush(c);
    if (size > sizeof c->out) {
        send_now(c, bytes, size);
    } else if (size > 0) {
        memcpy(c->out + c->unsent, bytes, size);
        c->unsent += size;
    }
}

static void send_counted(h5_channel *c, const char *bytes, int64_t size) {
    h5_send(c, &size, sizeof size);
    h5_send(c, bytes, (size_t)TS_MAX(size, 0));
}

void h5_send_text(h5_channel *c, const char *text) {
    send_counted(c, text, text ? (int64_t)strlen(text) : -1);
}

void h5_send_tensor(h5_channel *c, const ts_tensor *x) {
    h5_tensor_head head;
    memset(&head, 0, sizeof head);
    head.dtype = x->dtype;
    head.shape = x->shape;
    h5_send(c, &head, sizeof head);
    if (x->dtype != TS_STRING)
        h5_send(c, x->data, ts_tensor_bytes(x));
    for (int64_t i = 0; x->dtype == TS_STRING && i < x->size; i++)
        send_counted(c, ts_text_bytes(ts_text_at(x, i)), (int64_t)ts_text_length(ts_text_at(x, i)));
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return ts_nanoseconds(time);
}

// How many came; 0 after a failure.
static size_t receive_some(h5_channel *c, char *bytes, size_t most) {
    int64_t eager_until = now() + EAGER_NANOSECONDS;
    while (c->state == H5_SOUND) {
        ssize_t got = recv(c->socket, bytes, most, MSG_DONTWAIT);
        if (got > 0)
            return (size_t)got;
        if (got < 0 && errno == EAGAIN && now() < eager_until)
            sched_yield();
        else
            wait_for(c, got, POLLIN);
    }
    return 0;
}

ts_status h5_receive(h5_channel *c, void *bytes, size_t size) {
    TS_TRY(h5_flush(c));
    for (size_t done = 0; done < size && c->state == H5_SOUND;) {
        size_t buffered = TS_MIN(c->received - c->taken, size - done);
        if (buffered > 0) {
            memcpy((char *)bytes + done, c->in + c->taken, buffered);
            c->taken += buffered;
            done += buffered;
        } else if (size - done >= sizeof c->in) {
            done += receive_some(c, (char *)bytes + done, size - done);
        } else {
            c->taken = 0;
            c->received = receive_some(c, c->in, sizeof c->in);
        }
    }
    return c->state == H5_SOUND ? TS_OK : TS_FAILED;
}

static char *receive_counted(h5_channel *c, int64_t *size) {
    if (h5_receive(c, size, sizeof *size) || *size < 0)
        return NULL;
    char *text = ts_heap_zeros((size_t)*size + 1, 1);
    if (!text)
        h5_channel_fail(c, H5_GAVE_UP);
    if (text && h5_receive(c, text, (size_t)*size) == TS_OK)
        return text;
    free(text);
    return NULL;
}

char *h5_receive_text(h5_channel *c) {
    return receive_counted(c, &(int64_t){0});
}

bool h5_is_shape(const ts_shape *shape) {
    return shape->rank >= 0 && shape->rank <= TS_MAX_RANK && !ts_shape_size(shape, &(int64_t){0});
}

ts_status h5_receive_head(h5_channel *c, h5_tensor_head *head, int64_t *count) {
    TS_TRY(h5_receive(c, head, sizeof *head));
    if ((unsigned)head->dtype >= TS_DTYPE_COUNT || head->dtype == TS_NO_DTYPE ||
        !h5_is_shape(&head->shape))
        return h5_channel_fail(c, H5_GARBLED);
    return ts_shape_size(&head->shape, count);
}

ts_status h5_receive_elements(h5_channel *c, const ts_tensor *x, int64_t first, int64_t count) {
    size_t width = (size_t)ts_dtype_size(x->dtype);
    if (x->dtype != TS_STRING)
        return count ? h5_receive(c, x->data + (size_t)first * width, (size_t)count * width)
                     : TS_OK;
    for (int64_t i = first, size = 0; i < first + count; i++) {
        char *text = receive_counted(c, &size);
        if (!text)
            return h5_channel_fail(c, H5_GARBLED);
        ts_status status = ts_text_set(x, i, text, (size_t)size);
        free(text);
        if (status)
            return h5_channel_fail(c, H5_GAVE_UP);
    }
    return TS_OK;
}

ts_tensor *h5_receive_tensor(h5_channel *c) {
    h5_tensor_head head;
    int64_t count = 0;
    if (h5_receive_head(c, &head, &count))
        return NULL;
    ts_tensor *x = ts_tensor_new(&ts_cpu, head.dtype, &head.shape);
    return ts_tensor_checked(x, x ? h5_receive_elements(c, x, 0, count)
                                  : h5_channel_fail(c, H5_GAVE_UP));
}
