// A template of sort.c: turns a row into keys of type T and back. TYPE also gives the bits of the
// float of that size that is infinity.
#define TOP ((T)1 << (BITS - 1))
#define INFINITE_BITS FIELD(2, TYPE)

// What is added to an integer to make its key. A time's sends NaT to the end.
static T NAME(key_offset)(ts_dtype dtype) {
    return dtype == TS_DATETIME ? TOP - 1 : ts_dtype_kind(dtype) == TS_KIND_SIGNED ? TOP : 0;
}

static void NAME(encode)(const ts_sort_row *row, int64_t first, int64_t n, T *keys) {
    const T *in = (const T *)row->in + first, flip = row->how.descending ? ~(T)0 : 0;
    const T offset = NAME(key_offset)(row->dtype);
    if (ts_dtype_kind(row->dtype) != TS_KIND_FLOAT) {
        SIMD for (int64_t i = 0; i < n; i++) keys[i] = (in[i] + offset) ^ flip;
        return;
    }
    // For positions, all NaNs tie and so do the zeros. Values must come back as they were.
    const T nan = row->how.positions ? ~TOP : 0, negative_zero = row->how.positions ? TOP : 0;
    SIMD for (int64_t i = 0; i < n; i++) {
        T magnitude = in[i] & ~TOP, bits = magnitude > INFINITE_BITS ? magnitude | nan : in[i];
        bits = bits == negative_zero ? 0 : bits;
        keys[i] = bits ^ (-(bits >> (BITS - 1)) | TOP) ^ flip;
    }
}

typedef struct {
    const ts_sort_row *row;
    LIST items;
} NAME(job);

static ts_status NAME(encode_range)(void *context, int64_t begin, int64_t end) {
    const NAME(job) *job = context;
    NAME(encode)(job->row, begin, end - begin, job->items.keys + begin);
    for (int64_t i = begin, *positions = job->items.positions; positions && i < end; i++)
        positions[i] = i;
    return TS_OK;
}

static ts_status NAME(decode_range)(void *context, int64_t begin, int64_t end) {
    const NAME(job) *job = context;
    const T flip = job->row->how.descending ? ~(T)0 : 0, offset = NAME(key_offset)(job->row->dtype);
    const bool is_float = ts_dtype_kind(job->row->dtype) == TS_KIND_FLOAT;
    T *keys = job->items.keys;
    SIMD for (int64_t i = begin; i < end; i++) {
        T key = keys[i] ^ flip;
        keys[i] = is_float ? key ^ (((key >> (BITS - 1)) - 1) | TOP) : key - offset;
    }
    return TS_OK;
}

// Sorts into the row's output, as keys or as positions.
static ts_status NAME(sort_whole)(const ts_sort_row *row, LIST items, LIST spare) {
    NAME(job) job = {row, items};
    TS_TRY(ts_parallel_for(row->n, 4 * ts_grain(1), NAME(encode_range), &job));
    TS_TRY(NAME(sort)(items, spare, row->n));
    return row->how.positions ? TS_OK
                              : ts_parallel_for(row->n, 4 * ts_grain(1), NAME(decode_range), &job);
}

// Keeps only what beats the k-th best so far, and sorts whenever the `room` is full.
static ts_status NAME(select_first)(const ts_sort_row *row, LIST items, LIST spare, int64_t room) {
    T block[256], bar = ~(T)0;
    int64_t held = 0;
    bool has_bar = false;
    for (int64_t first = 0; first < row->n; first += TS_COUNT(block)) {
        int64_t n = TS_MIN(row->n - first, TS_COUNT(block));
        int bits;
        NAME(encode)(row, first, n, block);
        if (has_bar && NAME(measure)(block, n, &bits) >= bar)
            continue;
        for (int64_t i = 0; i < n; i++) {
            items.keys[held] = block[i];
            items.positions[held] = first + i;
            held += !has_bar || block[i] < bar;
        }
        if (held + TS_COUNT(block) > room) {
            TS_TRY(NAME(sort)(items, spare, held));
            held = row->k, bar = items.keys[held - 1], has_bar = true;
        }
    }
    TS_TRY(NAME(sort)(items, spare, held));
    memcpy(row->out, items.positions, (size_t)row->k * sizeof(int64_t));
    return TS_OK;
}

static ts_status NAME(sort_with)(const ts_sort_row *row, size_t room, size_t position_lists,
                                 int64_t *positions) {
    bool selects = row->k < row->n;
    T *keys = (void *)(positions + position_lists * room);
    LIST spare = {keys, row->how.positions ? positions : NULL}, items = {row->out, NULL};
    if (row->how.positions)
        items = (LIST){keys + room, selects ? positions + room : row->out};
    if (selects && items.positions)
        return NAME(select_first)(row, items, spare, (int64_t)room);
    return NAME(sort_whole)(row, items, spare);
}

static ts_status NAME(sort_row)(const ts_sort_row *row) {
    bool selects = row->k < row->n; // which is only ever asked of positions
    size_t room = (size_t)(selects ? TS_MIN(row->n, 2 * row->k) + 512 : row->n);
    size_t position_lists = row->how.positions ? 1 + selects : 0;
    size_t key_lists = 1 + row->how.positions;
    size_t bytes = room * (position_lists * sizeof(int64_t) + key_lists * sizeof(T));

    // As a storage, long rows' scratch space comes from the cache of touched pages. That of short
    // ones would pass from core to core there, row by row.
    if (bytes <= MOST_STACK_BYTES) {
        _Alignas(64) int64_t space[MOST_STACK_BYTES / sizeof(int64_t)];
        return NAME(sort_with)(row, room, position_lists, space);
    }
    ts_storage *scratch = ts_storage_new(&ts_cpu, bytes);
    if (!scratch)
        return TS_FAILED;
    ts_status status = NAME(sort_with)(row, room, position_lists, (void *)scratch->base);
    ts_storage_release(scratch);
    return status;
}
