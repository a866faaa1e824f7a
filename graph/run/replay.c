// Runs on a card that are like the one before, played from a tape.
//
// What the host does in a run follows from the layouts of the feeds, the values of those that stay
// on the host, and what it reads back. The first two are compared here, and the tape checks the
// last.
//
//   WARMING --two runs alike--> RECORDING --a tape is made--> PLAYING
//      ^----------- other feeds, or a tape that does not hold ---'
//
// After three tapes in a row have failed, the plan is GIVEN_UP, and is always run plainly.
#include "graph/run/replay.h"

#include <string.h>

#include "base/heap.h"
#include "tensor/core/layout.h"
#include "tensor/fuse/deferred.h"
#include "tensor/ops/copy.h"

// The first run places weights and compiles kernels, and a tape of it would repeat that.
enum { RUNS_BEFORE_TAPING = 2, MOST_FAILURES = 3 };

struct ts_replay {
    ts_device *device;
    ts_tape *tape;
    int alike; // the runs in a row whose feeds were like these:
    int *slots;
    ts_tensor **feeds, **results; // the tape reads the first, and writes the second
    int failures;                 // of tapes in a row
};

typedef enum { WARMING, RECORDING, PLAYING, GIVEN_UP } replay_state;

static replay_state state_of(const ts_replay *r) {
    if (r->failures == MOST_FAILURES)
        return GIVEN_UP;
    if (r->tape)
        return PLAYING;
    return r->alike < RUNS_BEFORE_TAPING ? WARMING : RECORDING;
}

// Subgraphs keep plans of their own, whose memory a tape cannot hold on to.
static bool is_repeatable(const ts_plan *plan) {
    for (const ts_step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        if (ts_node_varies(step->node) || ts_node_has_bodies(step->node))
            return false;
    return true;
}

static ts_replay *replay_new(const ts_plan *plan) {
    ts_replay *r = ts_heap_zeros(1, sizeof *r);
    size_t count = (size_t)plan->feed_count + (size_t)plan->result_count;
    if (r && (r->slots = ts_heap_zeros(count + 1, sizeof(int))) &&
        (r->feeds = ts_heap_zeros(count + 1, sizeof(ts_tensor *)))) {
        r->device = plan->model->device;
        r->results = r->feeds + plan->feed_count;
        r->failures = is_repeatable(plan) ? 0 : MOST_FAILURES;
        return r;
    }
    if (r)
        free(r->slots);
    free(r);
    return NULL;
}

static void forget(const ts_plan *plan, ts_replay *r) {
    if (r->tape)
        r->device->recorder->destroy(r->tape);
    r->tape = NULL;
    r->alike = 0;
    for (int i = 0; i < plan->feed_count + plan->result_count; i++)
        ts_tensor_replace(&r->feeds[i], NULL);
}

void ts_replay_free(ts_plan *plan) {
    if (!plan->replay)
        return;
    forget(plan, plan->replay);
    free(plan->replay->feeds);
    free(plan->replay->slots);
    free(plan->replay);
}

static bool is_alike(const ts_tensor *kept, const ts_tensor *x) {
    return kept && kept->dtype == x->dtype && ts_shape_equal(&kept->shape, &x->shape) &&
           ts_tensor_device(kept) == ts_tensor_device(x) &&
           (!ts_is_on_host(x) || !x->size ||
            (ts_layout_is_contiguous(x) && memcmp(kept->data, x->data, ts_tensor_bytes(x)) == 0));
}

static bool are_numbers(ts_bindings values) {
    bool numbers = true;
    for (int i = 0; i < values.count; i++)
        numbers &=
            !ts_collection_in(values.tensors[i]) && ts_dtype_is_number(values.tensors[i]->dtype);
    return numbers;
}

// Until a tape is made, only the layout of a feed on the card is kept.
static ts_status take_feeds(const ts_plan *plan, ts_replay *r, ts_bindings feeds) {
    bool alike = true;
    for (int i = 0; i < feeds.count; i++)
        alike &= r->slots[i] == feeds.values[i] && is_alike(r->feeds[i], feeds.tensors[i]);
    if (!alike)
        forget(plan, r);
    for (int i = 0; i < feeds.count; i++) {
        const ts_tensor *x = feeds.tensors[i];
        bool on_host = ts_is_on_host(x);
        r->slots[i] = feeds.values[i];
        if (!alike)
            TS_TRY(ts_tensor_replace(
                &r->feeds[i],
                on_host ? ts_copy(x)
                        : ts_tensor_new_unfilled(ts_tensor_device(x), x->dtype, &x->shape, NULL)));
        else if (!on_host && state_of(r) == RECORDING)
            TS_TRY(ts_tensor_replace(&r->feeds[i], ts_copy(x)));
        else if (!on_host && state_of(r) == PLAYING)
            TS_TRY(ts_copy_into(r->feeds[i], x));
    }
    return TS_OK;
}

static ts_status record(ts_plan *plan, ts_replay *r, ts_bindings results, ts_plan_runner run,
                        bool *done) {
    const ts_recorder *recorder = r->device->recorder;
    ts_bindings made = {results.count, results.values, r->results};
    if (ts_deferred_run_all() || !(r->tape = recorder->start(r->device)))
        return TS_FAILED;
    ts_status status = run(plan, (ts_bindings){plan->feed_count, r->slots, r->feeds}, made);
    *done = recorder->stop(r->tape) && status == TS_OK && are_numbers(made);
    return status;
}

// Unless it sets *done, the results are still to be made.
static ts_status use_tape(ts_plan *plan, ts_replay *r, ts_bindings results, ts_plan_runner run,
                          bool *done) {
    bool is_playing = state_of(r) == PLAYING;
    if (is_playing)
        TS_TRY(r->device->recorder->play(r->tape, done));
    else
        TS_TRY(record(plan, r, results, run, done));
    if (!*done) {
        r->failures++;
        return TS_OK;
    }
    if (is_playing)
        r->failures = 0;
    for (int i = 0; i < results.count; i++)
        TS_TRY(ts_tensor_replace(&results.tensors[i], ts_copy(r->results[i])));
    return TS_OK;
}

ts_status ts_replay_run(ts_plan *plan, ts_bindings feeds, ts_bindings results, ts_plan_runner run) {
    if (!plan->replay && !(plan->replay = replay_new(plan)))
        return TS_FAILED;
    ts_replay *r = plan->replay;
    if (state_of(r) == GIVEN_UP || !are_numbers(feeds)) {
        forget(plan, r);
        return run(plan, feeds, results);
    }
    ts_status status = take_feeds(plan, r, feeds);
    if (status == TS_OK && state_of(r) == WARMING) {
        TS_TRY(run(plan, feeds, results));
        r->alike++;
        return TS_OK;
    }
    bool done = false;
    if (status == TS_OK)
        status = use_tape(plan, r, results, run, &done);
    if (done)
        return status;
    forget(plan, r);
    return status ? status : run(plan, feeds, results);
}
