#include "io/helper/helper.h"

#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/heap.h"
#include "io/helper/process.h"

// Of each kind. One with ecCodes' tables takes some 40 MB.
enum { MOST_HELPERS = 8 };

typedef struct {
    bool is_busy;
    pid_t id; // 0 unless it runs
    ts_channel *channel;
} helper;

static const struct {
    ts_module module;
    const char *library;
} KINDS[TS_HELPER_KINDS] = {
    [TS_HELPER_GRIB] = {{.name = "grib", .package = "libeccodes-dev"}, "ecCodes"},
    [TS_HELPER_MATLAB] = {{.name = "matlab", .package = "libmatio-dev"}, "matio"},
};

static helper helpers[TS_HELPER_KINDS][MOST_HELPERS];
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t one_is_free = PTHREAD_COND_INITIALIZER;

// The first that is free, so that no more are started than have work.
static helper *take_helper(ts_helper_kind kind) {
    helper *found = NULL;
    pthread_mutex_lock(&turn);
    while (!found) {
        for (int i = MOST_HELPERS - 1; i >= 0; i--)
            if (!helpers[kind][i].is_busy)
                found = &helpers[kind][i];
        if (!found)
            pthread_cond_wait(&one_is_free, &turn);
    }
    found->is_busy = true;
    pthread_mutex_unlock(&turn);
    return found;
}

static void give_back(helper *h) {
    pthread_mutex_lock(&turn);
    h->is_busy = false;
    pthread_cond_broadcast(&one_is_free);
    pthread_mutex_unlock(&turn);
}

static ts_status start(helper *h, ts_helper_kind kind) {
    if (!h->channel)
        h->channel = ts_heap_alloc(1, sizeof *h->channel);
    if (!h->channel)
        return TS_FAILED;
    return ts_process_start("format-helper", &KINDS[kind].module, &h->id, h->channel);
}

static ts_status exchange(ts_channel *channel, const ts_question *q, ts_bytes *answer) {
    ts_question_head head = {q->number, q->room, (int64_t)strlen(q->words), (int64_t)q->bytes.size};
    ts_channel_send(channel, &head, sizeof head);
    ts_channel_send(channel, q->words, strlen(q->words));
    ts_channel_send(channel, q->bytes.data, q->bytes.size);
    ts_answer_head reply;
    TS_TRY(ts_channel_receive(channel, &reply, sizeof reply));
    if (reply.size < 0 || reply.size > TS_MAX(q->room, TS_MESSAGE_SIZE))
        return ts_channel_fail(channel, TS_CHANNEL_GARBLED);
    *answer = (ts_bytes){ts_buffer_new((size_t)reply.size + 1), (size_t)reply.size};
    if (!answer->data)
        return ts_channel_fail(channel, TS_CHANNEL_GAVE_UP);
    if (ts_channel_receive(channel, answer->data, answer->size))
        return ts_bytes_discard(answer);
    if (reply.status == TS_OK)
        return TS_OK;
    ts_error_set("%.*s", (int)TS_MIN(answer->size, TS_MESSAGE_SIZE), answer->data);
    return ts_bytes_discard(answer);
}

static void explain_end(const char *library, ts_channel_state state, int status) {
    bool was_killed =
        WIFSIGNALED(status) && (WTERMSIG(status) == SIGKILL || WTERMSIG(status) == SIGTERM);
    if (state == TS_CHANNEL_GAVE_UP)
        return;
    if (ts_process_has_looped(status))
        ts_error_set("%s went into a loop, so the file is probably damaged", library);
    else if (state == TS_CHANNEL_HUNG_UP && was_killed)
        ts_error_set("the process that runs %s was killed, perhaps for want of memory", library);
    else
        ts_error_set("%s crashed, so the file is probably damaged", library);
}

// A helper that has served other files may be dying of one of those, so a new one has the last
// word.
static ts_status ask(helper *h, ts_helper_kind kind, const ts_question *q, ts_bytes *answer) {
    for (;;) {
        bool is_new = h->id == 0;
        if (is_new)
            TS_TRY(start(h, kind));
        ts_status result = exchange(h->channel, q, answer);
        ts_channel_state state = h->channel->state;
        if (state == TS_CHANNEL_SOUND)
            return result;
        int status = ts_process_stop(h->id, h->channel);
        close(h->channel->socket);
        h->id = 0;
        if (is_new || state == TS_CHANNEL_GAVE_UP || ts_process_has_looped(status)) {
            explain_end(KINDS[kind].library, state, status);
            return TS_FAILED;
        }
    }
}

ts_status ts_helper_ask(ts_helper_kind kind, const ts_question *question, ts_bytes *answer) {
    *answer = (ts_bytes){0};
    helper *h = take_helper(kind);
    ts_status status = ask(h, kind, question, answer);
    give_back(h);
    return status;
}
