// A card's memory. The driver's own calls are slow, and freeing waits for the card, so what it has
// given is kept for later.
//
// One allocation of the driver is a segment, which is cut into blocks. A request takes the smallest
// free block that fits, and leaves the rest of that as a block of its own. A block that is freed
// joins its free neighbours. Only a segment that is one free block again can be given back.
//
// Two rules keep the cache small. A segment serves no request under an eighth of its size, so that
// a small tensor which lives long does not pin a large segment. And once the card holds twice the
// most that was ever in use, a new segment replaces the free ones that it has outgrown. It can
// serve their requests too, so work that repeats itself soon needs the driver no more.
#include <stdlib.h>

#include "gpu/driver/tape.h"

enum {
    SMALLEST_BYTES = 512,
    ALIGNMENT = 256,
    CLASSES_PER_DOUBLING = 16,
    REACH_BITS = 3, // that eighth
    SLACK_BYTES = 2 << 20,
};

typedef struct ts_block {
    LIST_ENTRY(ts_block) link;       // among the free ones of its class, or the used of its bucket
    struct ts_block *before, *after; // its neighbours in the segment
    ts_block_pool *pool;             // NULL while it is in use
    char *base;
    size_t bytes, segment_bytes;
} block;

// The largest class whose size is no more than that.
static int class_of(size_t bytes) {
    int shift = 59 - __builtin_clzll(bytes);
    return CLASSES_PER_DOUBLING * shift + (int)(bytes >> shift) - CLASSES_PER_DOUBLING;
}

static size_t rounded_to_class(size_t bytes) {
    size_t below = TS_MAX(bytes, SMALLEST_BYTES) - 1;
    size_t step = TS_MAX((size_t)1 << (59 - __builtin_clzll(below)), ALIGNMENT);
    return (below / step + 1) * step;
}

static size_t bucket_of(const void *base) {
    return ((uintptr_t)base * UINT64_C(0x9e3779b97f4a7c15) >> 40) % TS_BLOCK_BUCKETS;
}

static void leave_pool(ts_card *card, block *b, ts_block_pool *pool) {
    LIST_REMOVE(b, link);
    pool->bytes -= b->bytes;
    b->pool = NULL;
    card->device.cached -= b->bytes;
}

static void join_next(block *b) {
    block *next = b->after;
    b->bytes += next->bytes;
    b->after = next->after;
    if (b->after)
        b->after->before = b;
    free(next);
}

static void enter_pool(ts_card *card, block *b, ts_block_pool *pool) {
    if (b->after && b->after->pool == pool) {
        leave_pool(card, b->after, pool);
        join_next(b);
    }
    if (b->before && b->before->pool == pool) {
        b = b->before;
        leave_pool(card, b, pool);
        join_next(b);
    }
    b->pool = pool;
    LIST_INSERT_HEAD(&pool->lists[class_of(b->bytes)], b, link);
    pool->bytes += b->bytes;
    card->device.cached += b->bytes;
}

// The smallest that has so many bytes, in a segment of at most `largest`.
static block *find_free(const ts_block_pool *pool, size_t bytes, size_t largest) {
    for (int size_class = class_of(bytes); size_class <= class_of(largest); size_class++) {
        block *b;
        LIST_FOREACH(b, &pool->lists[size_class], link) {
            if (b->segment_bytes <= largest)
                return b;
        }
    }
    return NULL;
}

// Takes the first `bytes` of a free block.
static block *cut(ts_card *card, block *b, size_t bytes) {
    ts_block_pool *pool = b->pool;
    leave_pool(card, b, pool);
    block *rest = b->bytes - bytes >= SMALLEST_BYTES ? malloc(sizeof *rest) : NULL;
    if (!rest)
        return b;
    *rest = (block){.before = b,
                    .after = b->after,
                    .base = b->base + bytes,
                    .bytes = b->bytes - bytes,
                    .segment_bytes = b->segment_bytes};
    if (rest->after)
        rest->after->before = rest;
    b->after = rest;
    b->bytes = bytes;
    enter_pool(card, rest, pool);
    return b;
}

// Gives back the free segments of those classes. Work that is queued may still use them.
static void give_back(ts_card *card, int first_class, int past_class) {
    bool has_waited = false;
    for (int size_class = first_class; size_class < past_class; size_class++) {
        block *next;
        for (block *b = LIST_FIRST(&card->free_blocks.lists[size_class]); b; b = next) {
            next = LIST_NEXT(b, link);
            if (b->bytes < b->segment_bytes)
                continue;
            if (card->is_entered) { // a forked child may not call the driver
                if (!has_waited)
                    ts_driver.cuStreamSynchronize(card->stream);
                has_waited = true;
                ts_driver.cuMemFree(ts_address(b->base));
            }
            leave_pool(card, b, &card->free_blocks);
            card->held_bytes -= b->bytes;
            free(b);
        }
    }
}

// The caller takes any refusal for a full card, so another cause is told here.
static void explain_refusal(ts_card *card) {
    if (!card->has_explained && !ts_driver.forked)
        ts_notice("%s gives no memory: %s", card->name, ts_error_message());
    card->has_explained = true;
}

// The limit counts cached blocks too.
static block *new_segment(ts_card *card, size_t bytes) {
    size_t used = card->held_bytes - card->device.cached + bytes;
    if (card->held_bytes + bytes > 2 * TS_MAX(card->most_used_bytes, used) + SLACK_BYTES)
        give_back(card, class_of(bytes >> REACH_BITS), class_of(bytes));
    if (card->device.limit && card->held_bytes + bytes > card->device.limit)
        return NULL;
    block *b = malloc(sizeof *b);
    CUdeviceptr base = 0;
    CUresult result = b ? ts_driver.cuMemAlloc(&base, bytes) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) {
        if (result != CUDA_ERROR_OUT_OF_MEMORY && ts_driver_check(result))
            explain_refusal(card);
        free(b);
        return NULL;
    }
    *b = (block){.base = (char *)(uintptr_t)base, .bytes = bytes, .segment_bytes = bytes};
    card->held_bytes += bytes;
    return b;
}

// After a NULL the caller empties the cache, and tries again. What is free then lies in segments
// that are partly in use, and any of those will do.
static block *allocate(ts_card *card, size_t bytes) {
    const ts_block_pool *taped = ts_tape_free_blocks(card);
    if (card->device.limit && card->held_bytes > card->device.limit) // it has been lowered
        return NULL;
    block *b = taped ? find_free(taped, bytes, bytes << REACH_BITS) : NULL;
    if (!b)
        b = find_free(&card->free_blocks, bytes, bytes << REACH_BITS);
    if (b)
        return cut(card, b, bytes);
    if ((b = new_segment(card, bytes)))
        return b;
    b = find_free(&card->free_blocks, bytes, SIZE_MAX);
    return b && b->bytes < b->segment_bytes ? cut(card, b, bytes) : NULL;
}

void *ts_card_allocate(ts_device *device, size_t bytes) {
    ts_card *card = (ts_card *)device;
    block *b = NULL;
    if (ts_card_take_turn(card, true))
        explain_refusal(card);
    else if (bytes <= device->total)
        b = allocate(card, rounded_to_class(bytes));
    void *base = NULL;
    if (b) {
        base = b->base;
        LIST_INSERT_HEAD(&card->used_blocks[bucket_of(base)], b, link);
        card->most_used_bytes = TS_MAX(card->most_used_bytes, card->held_bytes - device->cached);
    }
    ts_card_end_turn(card, TS_OK);
    return base;
}

void ts_card_release(ts_device *device, void *base, size_t bytes) {
    (void)bytes;
    ts_card *card = (ts_card *)device;
    ts_block_pool *taped = ts_tape_free_blocks(card);
    pthread_mutex_lock(&card->turn);
    block *b = LIST_FIRST(&card->used_blocks[bucket_of(base)]);
    while (b->base != base)
        b = LIST_NEXT(b, link);
    LIST_REMOVE(b, link);
    enter_pool(card, b, taped ? taped : &card->free_blocks);
    pthread_mutex_unlock(&card->turn);
}

void ts_card_take_back(ts_card *card, ts_block_pool *pool) {
    pthread_mutex_lock(&card->turn);
    for (int size_class = 0; size_class < TS_SIZE_CLASSES; size_class++) {
        while (!LIST_EMPTY(&pool->lists[size_class])) {
            block *b = LIST_FIRST(&pool->lists[size_class]);
            leave_pool(card, b, pool);
            enter_pool(card, b, &card->free_blocks);
        }
    }
    pthread_mutex_unlock(&card->turn);
}

void ts_card_empty_cache(ts_device *device) {
    ts_card *card = (ts_card *)device;
    ts_card_take_turn(card, false);
    ts_tape_spoil(card);
    give_back(card, 0, TS_SIZE_CLASSES);
    card->most_used_bytes = 0;
    ts_card_end_turn(card, TS_OK);
}
