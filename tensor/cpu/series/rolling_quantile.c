// Quantiles of moving windows, by two heaps.
//
// The values up to the quantile's place are in one heap, with the greatest on top, and the others
// in a second, with the least on top. So the two tops are the values on either side of that place.
// Each entry of the window knows where it is, so that it can be taken out when it leaves.
#include "base/heap.h"
#include "base/threads.h"
#include "tensor/cpu/series/series.h"

// A long series is cut into pieces for the threads, each of which fills its first window anew.
enum { WINDOWS_IN_PIECE = 16, SHORTEST_PIECE = 1 << 16 };

typedef enum { LOWER, UPPER, ABSENT } side;

// Both heaps have their least key on top, so the lower one's keys are the values negated.
typedef struct {
    double key;
    int64_t slot;
} item;

typedef struct {
    side side;
    int64_t place;
} whereabouts;

// Entry e of the series has the slot e % slots.
typedef struct {
    item *heaps[2];
    int64_t sizes[2], slots;
    whereabouts *of_slot;
} window;

typedef struct {
    ts_series x, out;
    ts_rolling rolling;
    int64_t piece_length, pieces;
} job;

static void put(window *w, side s, int64_t place, item it) {
    w->heaps[s][place] = it;
    w->of_slot[it.slot] = (whereabouts){s, place};
}

// Puts an item into a hole, and moves it up or down to where it belongs.
static void settle(window *w, side s, int64_t place, item it) {
    const item *heap = w->heaps[s];
    while (place > 0 && it.key < heap[(place - 1) / 2].key) {
        put(w, s, place, heap[(place - 1) / 2]);
        place = (place - 1) / 2;
    }
    for (int64_t child = 2 * place + 1; child < w->sizes[s]; child = 2 * place + 1) {
        child += child + 1 < w->sizes[s] && heap[child + 1].key < heap[child].key;
        if (heap[child].key >= it.key)
            break;
        put(w, s, place, heap[child]);
        place = child;
    }
    put(w, s, place, it);
}

static void push(window *w, side s, item it) {
    w->sizes[s]++;
    settle(w, s, w->sizes[s] - 1, it);
}

static void take_out(window *w, int64_t slot) {
    whereabouts at = w->of_slot[slot];
    if (at.side == ABSENT)
        return;
    w->sizes[at.side]--;
    if (at.place < w->sizes[at.side])
        settle(w, at.side, at.place, w->heaps[at.side][w->sizes[at.side]]);
    w->of_slot[slot].side = ABSENT;
}

static void add(window *w, int64_t slot, double value) {
    if (isnan(value))
        return;
    if (w->sizes[LOWER] > 0 && value < -w->heaps[LOWER][0].key)
        push(w, LOWER, (item){-value, slot});
    else
        push(w, UPPER, (item){value, slot});
}

static void move_top(window *w, side from, side to) {
    item top = w->heaps[from][0];
    take_out(w, top.slot);
    push(w, to, (item){-top.key, top.slot});
}

static double quantile_of(window *w, const ts_rolling *r) {
    int64_t count = w->sizes[LOWER] + w->sizes[UPPER];
    if (count < r->least)
        return NAN;
    double place = ts_quantile_place(r->share, count, r->method);
    while (w->sizes[LOWER] > (int64_t)place + 1)
        move_top(w, LOWER, UPPER);
    while (w->sizes[LOWER] < (int64_t)place + 1)
        move_top(w, UPPER, LOWER);
    double low = -w->heaps[LOWER][0].key;
    return ts_quantile_between(low, w->sizes[UPPER] > 0 ? w->heaps[UPPER][0].key : low, place);
}

static void roll_piece(const job *j, window *w, int64_t task) {
    const int64_t inner = task % j->x.inner, piece = task / j->x.inner % j->pieces;
    const int64_t outer = task / j->x.inner / j->pieces, first = piece * j->piece_length;
    int64_t next = TS_MAX(j->rolling.first + first * j->rolling.stride, 0), oldest = next;
    w->sizes[LOWER] = w->sizes[UPPER] = 0;
    for (int64_t slot = 0; slot < w->slots; slot++)
        w->of_slot[slot].side = ABSENT;
    for (int64_t i = first; i < TS_MIN(first + j->piece_length, j->rolling.results); i++) {
        int64_t start = j->rolling.first + i * j->rolling.stride;
        for (; oldest < TS_MIN(start, next); oldest++)
            take_out(w, oldest % w->slots);
        for (; next < TS_MIN(start + j->rolling.window, j->x.length); next++)
            add(w, next % w->slots,
                ts_series_get(&j->x, ts_series_index(&j->x, outer, next, inner)));
        ts_series_set(&j->out, ts_series_index(&j->out, outer, i, inner),
                      quantile_of(w, &j->rolling));
    }
}

static ts_status roll_pieces(void *context, int64_t begin, int64_t end) {
    const job *j = context;
    window w = {.slots = TS_MAX(TS_MIN(j->rolling.window, j->x.length), 1)};
    item *items = ts_heap_zeros(2 * (size_t)w.slots, sizeof *items);
    w.of_slot = items ? ts_heap_zeros((size_t)w.slots, sizeof *w.of_slot) : NULL;
    ts_status status = w.of_slot ? TS_OK : TS_FAILED;
    if (status == TS_OK) {
        w.heaps[LOWER] = items;
        w.heaps[UPPER] = items + w.slots;
        for (int64_t task = begin; task < end; task++)
            roll_piece(j, &w, task);
    }
    free(items);
    free(w.of_slot);
    return status;
}

ts_status ts_series_rolling_quantile(const ts_series *x, const ts_series *out,
                                     const ts_rolling *rolling) {
    job j = {*x, *out, *rolling};
    int64_t longest = TS_MAX(WINDOWS_IN_PIECE * TS_MIN(rolling->window, x->length), SHORTEST_PIECE);
    j.piece_length = TS_MIN(ts_divide_up(longest, rolling->stride), rolling->results);
    j.pieces = ts_divide_up(rolling->results, j.piece_length);
    return ts_parallel_for(x->outer * j.pieces * x->inner,
                           ts_grain(j.piece_length * rolling->stride), roll_pieces, &j);
}
