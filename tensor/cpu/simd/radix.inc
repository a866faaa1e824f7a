// A template of sort.c: sorts unsigned keys of type T, and the positions beside them if any.
#define LIST NAME(list)

typedef struct {
    T *keys;
    int64_t *positions; // may be NULL
} LIST;

static ts_status NAME(sort)(LIST items, LIST spare, int64_t n);

INLINE LIST NAME(from)(LIST items, int64_t first) {
    return (LIST){items.keys + first, items.positions ? items.positions + first : NULL};
}

static void NAME(copy)(LIST to, LIST from, int64_t n) {
    memcpy(to.keys, from.keys, (size_t)n * sizeof(T));
    if (from.positions)
        memcpy(to.positions, from.positions, (size_t)n * sizeof(int64_t));
}

static void NAME(insertion_sort)(LIST items, int64_t n) {
    for (int64_t i = 1; i < n; i++) {
        T key = items.keys[i];
        int64_t position = items.positions ? items.positions[i] : 0, at = i;
        for (; at > 0 && items.keys[at - 1] > key; at--) {
            items.keys[at] = items.keys[at - 1];
            if (items.positions)
                items.positions[at] = items.positions[at - 1];
        }
        items.keys[at] = key;
        if (items.positions)
            items.positions[at] = position;
    }
}

// Gives the least key, and the bits that the others need once it is taken off.
static T NAME(measure)(const T *keys, int64_t n, int *bits) {
    T least = keys[0], most = keys[0];
    for (int64_t i = 0; i < n; i++) {
        least = TS_MIN(least, keys[i]);
        most = TS_MAX(most, keys[i]);
    }
    *bits = bit_length(most - least);
    return least;
}

static void NAME(distribute)(LIST to, LIST from, int64_t n, T least, int shift, T mask,
                             uint32_t *counts) {
    for (uint32_t digit = 0, start = 0; digit <= mask; digit++) {
        uint32_t count = counts[digit];
        counts[digit] = start;
        start += count;
    }
    for (int64_t i = 0; i < n; i++) {
        T key = from.keys[i];
        uint32_t at = counts[(key - least) >> shift & mask]++;
        to.keys[at] = key;
        if (from.positions)
            to.positions[at] = from.positions[i];
    }
}

static ts_status NAME(sort_ties)(LIST items, LIST spare, int64_t n, T least, int shift) {
    for (int64_t i = 1; i < n; i++) {
        if (items.keys[i - 1] <= items.keys[i])
            continue;
        T prefix = (items.keys[i] - least) >> shift;
        int64_t first = i - 1;
        while (first > 0 && (items.keys[first - 1] - least) >> shift == prefix)
            first--;
        while (i + 1 < n && (items.keys[i + 1] - least) >> shift == prefix)
            i++;
        TS_TRY(NAME(sort)(NAME(from)(items, first), spare, i + 1 - first));
    }
    return TS_OK;
}

static ts_status NAME(sort_in_cache)(LIST items, LIST spare, int64_t n, T least, int bits) {
    int digit = TS_MIN(TS_MIN(DIGIT_BITS, bit_length((uint64_t)n) + 1), (bits + 1) / 2);
    int low = TS_MAX(bits - 2 * digit, 0), high = low + digit;
    T mask = ((T)1 << digit) - 1;
    uint32_t counts[2][1 << DIGIT_BITS];
    memset(counts[0], 0, sizeof(uint32_t) << digit);
    memset(counts[1], 0, sizeof(uint32_t) << digit);
    for (int64_t i = 0; i < n; i++) {
        T key = items.keys[i] - least;
        counts[0][key >> low & mask]++;
        counts[1][key >> high]++;
    }
    NAME(distribute)(spare, items, n, least, low, mask, counts[0]);
    NAME(distribute)(items, spare, n, least, high, mask, counts[1]);
    return low ? NAME(sort_ties)(items, spare, n, least, low) : TS_OK;
}

typedef struct {
    LIST items, spare;
    T least;
    int shift;
    int64_t piece; // the elements that one thread counts and moves
    int64_t starts[MOST_BUCKETS + 2];
    int64_t next[MOST_PIECES][MOST_BUCKETS + 1];
    uint16_t bucket_of[1 << PREFIX_BITS];
    int64_t counts[][1 << PREFIX_BITS];
} NAME(split);

static ts_status NAME(count_piece)(void *context, int64_t begin, int64_t end) {
    NAME(split) *s = context;
    int64_t *counts = s->counts[begin / s->piece];
    const T *keys = s->items.keys, least = s->least;
    const int shift = s->shift;
    for (int64_t first = begin; first < end; first += BETWEEN_POLLS) {
        TS_TRY(ts_interrupt_check());
        for (int64_t i = first; i < TS_MIN(first + BETWEEN_POLLS, end); i++)
            counts[(keys[i] - least) >> shift]++;
    }
    return TS_OK;
}

// Joins neighbouring prefixes into buckets of about equal size, since floats crowd into few.
static int NAME(choose_buckets)(NAME(split) * s, int64_t n, int pieces) {
    int64_t target = TS_MAX(2 * n / MOST_BUCKETS + 1, IN_CACHE_UP_TO / 4), held = 0;
    int bucket = 0;
    for (int prefix = 0; prefix < 1 << PREFIX_BITS; prefix++) {
        int64_t count = 0;
        for (int p = 0; p < pieces; p++)
            count += s->counts[p][prefix];
        if (held && count && held + count > target)
            bucket++, held = 0;
        held += count;
        s->bucket_of[prefix] = (uint16_t)bucket;
        for (int p = 0; p < pieces; p++)
            s->next[p][bucket] += s->counts[p][prefix];
    }
    for (int b = 0; b <= bucket; b++) {
        s->starts[b + 1] = s->starts[b];
        for (int p = 0; p < pieces; p++) {
            int64_t count = s->next[p][b];
            s->next[p][b] = s->starts[b + 1];
            s->starts[b + 1] += count;
        }
    }
    return bucket + 1;
}

static ts_status NAME(move_piece)(void *context, int64_t begin, int64_t end) {
    NAME(split) *s = context;
    int64_t *next = s->next[begin / s->piece];
    const LIST from = s->items, to = s->spare;
    const T least = s->least;
    const int shift = s->shift;
    for (int64_t i = begin; i < end; i++) {
        if (i % BETWEEN_POLLS == 0)
            TS_TRY(ts_interrupt_check());
        T key = from.keys[i];
        int64_t at = next[s->bucket_of[(key - least) >> shift]]++;
        to.keys[at] = key;
        __builtin_prefetch(to.keys + at + 64 / sizeof(T), 1);
        if (from.positions)
            to.positions[at] = from.positions[i];
    }
    return TS_OK;
}

static ts_status NAME(sort_buckets)(void *context, int64_t begin, int64_t end) {
    const NAME(split) *s = context;
    for (int64_t b = begin; b < end; b++) {
        LIST items = NAME(from)(s->items, s->starts[b]), spare = NAME(from)(s->spare, s->starts[b]);
        int64_t n = s->starts[b + 1] - s->starts[b];
        NAME(copy)(items, spare, n);
        TS_TRY(NAME(sort)(items, spare, n));
    }
    return TS_OK;
}

static ts_status NAME(sort_by_splitting)(LIST items, LIST spare, int64_t n, T least, int bits) {
    int pieces = TS_MIN(ts_threads_count(), MOST_PIECES);
    NAME(split) *s = ts_heap_zeros(1, sizeof *s + (size_t)pieces * sizeof s->counts[0]);
    if (!s)
        return TS_FAILED;
    s->items = items, s->spare = spare, s->least = least;
    s->shift = TS_MAX(bits - PREFIX_BITS, 0);
    s->piece = ts_divide_up(n, pieces);
    ts_status status = ts_parallel_for(n, s->piece, NAME(count_piece), s);
    int buckets = status ? 0 : NAME(choose_buckets)(s, n, pieces);
    if (status == TS_OK)
        status = ts_parallel_for(n, s->piece, NAME(move_piece), s);
    if (status == TS_OK)
        status = ts_parallel_for(buckets, 1, NAME(sort_buckets), s);
    free(s);
    return status;
}

static ts_status NAME(sort)(LIST items, LIST spare, int64_t n) {
    if (n <= INSERTION_UP_TO) {
        NAME(insertion_sort)(items, n);
        return TS_OK;
    }
    int bits;
    T least = NAME(measure)(items.keys, n, &bits);
    if (bits == 0)
        return TS_OK;
    return (n <= IN_CACHE_UP_TO ? NAME(sort_in_cache) : NAME(sort_by_splitting))(items, spare, n,
                                                                                 least, bits);
}
