#include "io/store/flight.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "base/threads.h"

enum { USUAL_REQUESTS = 128, MOST_REQUESTS = 256, FEWEST_THREADS = 4, ROOM_BYTES = 256 << 20 };

int ts_flight_limit(void) {
    const char *chosen = getenv("TSHELL_REQUESTS");
    long limit = chosen ? strtol(chosen, NULL, 10) : 0;
    return limit < 1 ? USUAL_REQUESTS : (int)TS_MIN(limit, MOST_REQUESTS);
}

typedef struct ts_flight {
    ts_flight_fn work;
    void *context;
    int64_t count;
    bool is_masked; // whether the caller is deaf to Ctrl-C, as in a commit
    _Atomic int64_t next;
    atomic_bool has_failed;
    ts_error_code code;
    char message[TS_MESSAGE_SIZE];
    int thread_count;
    pthread_t threads[MOST_REQUESTS];
} flight;

static void drain(flight *f) {
    for (int64_t number = f->next++; number < f->count && !f->has_failed; number = f->next++) {
        if (ts_interrupt_check() == TS_OK && f->work(f->context, number) == TS_OK)
            continue;
        if (!atomic_exchange(&f->has_failed, true)) {
            f->code = ts_error_last_code();
            snprintf(f->message, sizeof f->message, "%s", ts_error_message());
        }
    }
}

static void *run_thread(void *context) {
    flight *f = context;
    ts_threads_work_alone(true);
    ts_interrupt_mask(f->is_masked);
    drain(f);
    return NULL;
}

// Fewer may start, and then the caller does more of the work. Signals are for the thread that may
// be waiting for a key.
static void start_threads(flight *f, int wanted) {
    f->is_masked = ts_interrupt_mask(false);
    ts_interrupt_mask(f->is_masked);
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    while (f->thread_count < wanted &&
           pthread_create(&f->threads[f->thread_count], NULL, run_thread, f) == 0)
        f->thread_count++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static ts_status finish(flight *f) {
    drain(f);
    for (int i = 0; i < f->thread_count; i++)
        pthread_join(f->threads[i], NULL);
    if (!f->has_failed)
        return TS_OK;
    ts_mishap_add(); // the count is the thread's own, and a server's failure says nothing of the
                     // data
    return ts_fail_as(f->code, "%s", f->message);
}

ts_status ts_in_flight(int64_t count, int64_t bytes, ts_flight_fn work, void *context) {
    if (count == 1)
        return work(context, 0);
    flight f = {work, context, count};
    int64_t fitting = TS_MAX(ROOM_BYTES / TS_MAX(bytes, 1), FEWEST_THREADS);
    start_threads(&f, (int)TS_MIN(TS_MIN(count, fitting), ts_flight_limit()) - 1);
    return finish(&f);
}

ts_flight *ts_flight_start(int64_t count, ts_flight_fn work, void *context) {
    flight *f = ts_heap_zeros(1, sizeof *f);
    if (!f)
        return NULL;
    f->work = work;
    f->context = context;
    f->count = count;
    start_threads(f, (int)TS_MIN(count, ts_flight_limit()));
    return f;
}

ts_status ts_flight_wait(ts_flight *f) {
    ts_status status = finish(f);
    free(f);
    return status;
}
