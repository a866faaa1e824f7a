#include "io/helper/channel.h"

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

void ts_channel_start(ts_channel *c, int socket) {
    c->socket = socket;
    c->state = TS_CHANNEL_SOUND;
    c->unsent = c->taken = c->received = 0;
}

ts_status ts_channel_fail(ts_channel *c, ts_channel_state state) {
    if (c->state == TS_CHANNEL_SOUND)
        c->state = state;
    return TS_FAILED;
}

// After a call that has moved nothing.
static void wait_for(ts_channel *c, ssize_t result, short event) {
    if (result == 0 || (errno != EAGAIN && errno != EINTR))
        ts_channel_fail(c, TS_CHANNEL_HUNG_UP);
    else if (poll(&(struct pollfd){c->socket, event, 0}, 1, POLL_MILLISECONDS) < 1 &&
             ts_interrupt_check())
        ts_channel_fail(c, TS_CHANNEL_GAVE_UP);
}

static void send_now(ts_channel *c, const char *bytes, size_t size) {
    while (size > 0 && c->state == TS_CHANNEL_SOUND) {
        ssize_t sent = send(c->socket, bytes, size, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent <= 0) {
            wait_for(c, sent, POLLOUT);
            continue;
        }
        bytes += sent;
        size -= (size_t)sent;
    }
}

ts_status ts_channel_flush(ts_channel *c) {
    send_now(c, c->out, c->unsent);
    c->unsent = 0;
    return c->state == TS_CHANNEL_SOUND ? TS_OK : TS_FAILED;
}

void ts_channel_send(ts_channel *c, const void *bytes, size_t size) {
    if (size > sizeof c->out - c->unsent)
        ts_channel_flush(c);
    if (size > sizeof c->out) {
        send_now(c, bytes, size);
    } else if (size > 0) {
        memcpy(c->out + c->unsent, bytes, size);
        c->unsent += size;
    }
}

static void send_counted(ts_channel *c, const char *bytes, int64_t size) {
    ts_channel_send(c, &size, sizeof size);
    ts_channel_send(c, bytes, (size_t)TS_MAX(size, 0));
}

void ts_channel_send_text(ts_channel *c, const char *text) {
    send_counted(c, text, text ? (int64_t)strlen(text) : -1);
}

void ts_channel_send_tensor(ts_channel *c, const ts_tensor *x) {
    ts_tensor_head head;
    memset(&head, 0, sizeof head);
    head.dtype = x->dtype;
    head.shape = x->shape;
    ts_channel_send(c, &head, sizeof head);
    if (x->dtype != TS_STRING)
        ts_channel_send(c, x->data, ts_tensor_bytes(x));
    for (int64_t i = 0; x->dtype == TS_STRING && i < x->size; i++)
        send_counted(c, ts_text_bytes(ts_text_at(x, i)), (int64_t)ts_text_length(ts_text_at(x, i)));
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return ts_nanoseconds(time);
}

// How many came; 0 after a failure.
static size_t receive_some(ts_channel *c, char *bytes, size_t most) {
    int64_t eager_until = now() + EAGER_NANOSECONDS;
    while (c->state == TS_CHANNEL_SOUND) {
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

ts_status ts_channel_receive(ts_channel *c, void *bytes, size_t size) {
    TS_TRY(ts_channel_flush(c));
    for (size_t done = 0; done < size && c->state == TS_CHANNEL_SOUND;) {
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
    return c->state == TS_CHANNEL_SOUND ? TS_OK : TS_FAILED;
}

static char *receive_counted(ts_channel *c, int64_t *size) {
    if (ts_channel_receive(c, size, sizeof *size) || *size < 0)
        return NULL;
    char *text = ts_heap_zeros((size_t)*size + 1, 1);
    if (!text)
        ts_channel_fail(c, TS_CHANNEL_GAVE_UP);
    if (text && ts_channel_receive(c, text, (size_t)*size) == TS_OK)
        return text;
    free(text);
    return NULL;
}

char *ts_channel_receive_text(ts_channel *c) {
    return receive_counted(c, &(int64_t){0});
}

bool ts_channel_is_shape(const ts_shape *shape) {
    return shape->rank >= 0 && shape->rank <= TS_MAX_RANK && !ts_shape_size(shape, &(int64_t){0});
}

ts_status ts_channel_receive_head(ts_channel *c, ts_tensor_head *head, int64_t *count) {
    TS_TRY(ts_channel_receive(c, head, sizeof *head));
    if ((unsigned)head->dtype >= TS_DTYPE_COUNT || head->dtype == TS_NO_DTYPE ||
        !ts_channel_is_shape(&head->shape))
        return ts_channel_fail(c, TS_CHANNEL_GARBLED);
    return ts_shape_size(&head->shape, count);
}

ts_status ts_channel_receive_elements(ts_channel *c, const ts_tensor *x, int64_t first,
                                      int64_t count) {
    size_t width = (size_t)ts_dtype_size(x->dtype);
    if (x->dtype != TS_STRING)
        return count ? ts_channel_receive(c, x->data + (size_t)first * width, (size_t)count * width)
                     : TS_OK;
    for (int64_t i = first, size = 0; i < first + count; i++) {
        char *text = receive_counted(c, &size);
        if (!text)
            return ts_channel_fail(c, TS_CHANNEL_GARBLED);
        ts_status status = ts_text_set(x, i, text, (size_t)size);
        free(text);
        if (status)
            return ts_channel_fail(c, TS_CHANNEL_GAVE_UP);
    }
    return TS_OK;
}

ts_tensor *ts_channel_receive_tensor(ts_channel *c) {
    ts_tensor_head head;
    int64_t count = 0;
    if (ts_channel_receive_head(c, &head, &count))
        return NULL;
    ts_tensor *x = ts_tensor_new(&ts_cpu, head.dtype, &head.shape);
    return ts_tensor_checked(x, x ? ts_channel_receive_elements(c, x, 0, count)
                                  : ts_channel_fail(c, TS_CHANNEL_GAVE_UP));
}
