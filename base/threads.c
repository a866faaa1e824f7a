#include "base/threads.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/interrupt.h"
#include "base/machine.h"

static atomic_int chosen_count;
static _Thread_local bool inside_pool;

int ts_threads_count(void) {
    if (!chosen_count) {
        const char *text = getenv("OMP_NUM_THREADS");
        long count = text ? strtol(text, NULL, 10) : 0;
        if (count < 1)
            count = ts_machine_cores();
        int usual = (int)TS_MIN(count, TS_MAX_THREADS);
        // Another thread may have set it meanwhile.
        atomic_compare_exchange_strong(&chosen_count, &(int){0}, usual);
    }
    return chosen_count;
}

ts_status ts_threads_set_count(int64_t count) {
    if (count < 1 || count > TS_MAX_THREADS)
        return ts_fail("the number of threads must be from 1 to %d, not %" PRId64, TS_MAX_THREADS,
                       count);
    chosen_count = (int)count;
    return TS_OK;
}

bool ts_threads_work_alone(bool alone) {
    bool before = inside_pool;
    inside_pool = alone;
    return before;
}

typedef struct {
    _Alignas(64) _Atomic int64_t next;
    int64_t end;
} share;

typedef struct {
    ts_range_fn work;
    void *context;
    int64_t count, grain;
    int threads;
    const atomic_bool *heeded;
    atomic_bool failed;
    char message[TS_MESSAGE_SIZE];
    share shares[TS_MAX_THREADS];
} job;

static void drain(job *j, share *s) {
    for (int64_t piece = s->next++; piece < s->end && !j->failed; piece = s->next++) {
        int64_t begin = piece * j->grain, end = TS_MIN(begin + j->grain, j->count);
        if (ts_interrupt_check() == TS_OK && j->work(j->context, begin, end) == TS_OK)
            continue;
        if (!atomic_exchange(&j->failed, true))
            snprintf(j->message, sizeof j->message, "%s", ts_error_message());
    }
}

// A thread starts on its own share, which its cache may hold from the last operation, and then
// helps the others, also those that never come.
static void run_shares(void *context, int thread) {
    job *j = context;
    inside_pool = true;
    ts_interrupt_heed(j->heeded);
    for (int i = 0; i < j->threads; i++)
        drain(j, &j->shares[(thread + i) % j->threads]);
    inside_pool = false;
}

static ts_status run_in_pool(int64_t count, int64_t grain, ts_range_fn work, void *context) {
    int64_t pieces = ts_divide_up(count, grain);
    job j; // too large to clear on every call
    j.work = work;
    j.context = context;
    j.count = count;
    j.grain = grain;
    j.heeded = ts_interrupt_heeded();
    j.threads = ts_threads_count();
    if (j.threads > pieces)
        j.threads = (int)pieces;
    atomic_init(&j.failed, false);
    for (int i = 0; i < j.threads; i++) {
        atomic_init(&j.shares[i].next, pieces * i / j.threads);
        j.shares[i].end = pieces * (i + 1) / j.threads;
    }
    ts_workers_run(j.threads, run_shares, &j);
    return j.failed ? ts_fail("%s", j.message) : TS_OK;
}

ts_status ts_parallel_for(int64_t count, int64_t grain, ts_range_fn work, void *context) {
    if (count <= grain)
        return count > 0 ? work(context, 0, count) : TS_OK;
    if (!inside_pool && ts_threads_count() > 1)
        return run_in_pool(count, grain, work, context);
    for (int64_t begin = 0; begin < count; begin += grain) {
        TS_TRY(ts_interrupt_check());
        TS_TRY(work(context, begin, TS_MIN(begin + grain, count)));
    }
    return TS_OK;
}
