// A card's memory. The driver's own calls are slow, and freeing waits for the card, so freed blocks
// are kept until an allocation fails.
#include <stdlib.h>

#include "gpu/driver/tape.h"

enum { SMALLEST_BYTES = 512 };

struct ts_free_block {
    struct ts_free_block *next;
    void *base;
    size_t bytes;
};

// Sixteen sizes to a doubling. Rounds *bytes up to its size.
static int size_class(size_t *bytes) {
    size_t below = TS_MAX(*bytes, SMALLEST_BYTES) - 1;
    int shift = 59 - __builtin_clzll(below);
    *bytes = ((below >> shift) + 1) << shift;
    return 16 * shift + (int)(below >> shift) - 16;
}

static void *take_first(ts_device *device, struct ts_free_block **list) {
    struct ts_free_block block = **list;
    free(*list);
    *list = block.next;
    device->cached -= block.bytes;
    return block.base;
}

// The caller takes any refusal for a full card, so another cause is told here.
static void explain_refusal(ts_card *card) {
    if (!card->has_explained && !ts_driver.forked)
        ts_notice("%s gives no memory: %s", card->name, ts_error_message());
    card->has_explained = true;
}

// The limit counts cached blocks too. The caller empties the cache, and tries again.
static void *allocate(ts_card *card, size_t bytes) {
    ts_device *device = &card->device;
    int class = size_class(&bytes);
    struct ts_free_block **taped = ts_tape_free_blocks(card),
                         **list = taped && taped[class] ? &taped[class] : &card->free_blocks[class];
    size_t needed = card->held_bytes + (*list ? 0 : bytes);
    if (device->limit && needed > device->limit)
        return NULL;
    if (*list)
        return take_first(device, list);
    CUdeviceptr base = 0;
    CUresult result = ts_driver.cuMemAlloc(&base, bytes);
    if (result != CUDA_SUCCESS) {
        if (result != CUDA_ERROR_OUT_OF_MEMORY && ts_driver_check(result))
            explain_refusal(card);
        return NULL;
    }
    card->held_bytes = needed;
    return (void *)(uintptr_t)base;
}

void *ts_card_allocate(ts_device *device, size_t bytes) {
    ts_card *card = (ts_card *)device;
    void *base = NULL;
    if (ts_card_take_turn(card, true))
        explain_refusal(card);
    else
        base = allocate(card, bytes);
    ts_card_end_turn(card, TS_OK);
    return base;
}

static void give_back(ts_card *card, void *base, size_t bytes) {
    if (!ts_driver.forked) {
        ts_driver.cuCtxSetCurrent(card->context);
        ts_driver.cuStreamSynchronize(card->stream);
        ts_driver.cuMemFree(ts_address(base));
    }
    card->held_bytes -= bytes;
}

void ts_card_release(ts_device *device, void *block, size_t bytes) {
    ts_card *card = (ts_card *)device;
    struct ts_free_block **taped = ts_tape_free_blocks(card),
                         **list = &(taped ? taped : card->free_blocks)[size_class(&bytes)],
                         *kept = malloc(sizeof *kept);
    pthread_mutex_lock(&card->turn);
    if (kept) {
        *kept = (struct ts_free_block){*list, block, bytes};
        *list = kept;
        device->cached += bytes;
    } else {
        ts_tape_spoil(card);
        give_back(card, block, bytes);
    }
    ts_card_end_turn(card, TS_OK);
}

size_t ts_free_bytes(struct ts_free_block *const *lists) {
    size_t bytes = 0;
    for (int i = 0; i < TS_SIZE_CLASSES; i++)
        for (const struct ts_free_block *block = lists[i]; block; block = block->next)
            bytes += block->bytes;
    return bytes;
}

void ts_card_take_back(ts_card *card, struct ts_free_block **lists) {
    pthread_mutex_lock(&card->turn);
    for (int i = 0; i < TS_SIZE_CLASSES; i++)
        while (lists[i]) {
            struct ts_free_block *block = lists[i];
            lists[i] = block->next;
            block->next = card->free_blocks[i];
            card->free_blocks[i] = block;
        }
    ts_card_end_turn(card, TS_OK);
}

void ts_card_empty_cache(ts_device *device) {
    ts_card *card = (ts_card *)device;
    pthread_mutex_lock(&card->turn);
    ts_tape_spoil(card);
    for (int i = 0; i < TS_SIZE_CLASSES; i++)
        while (card->free_blocks[i]) {
            size_t bytes = card->free_blocks[i]->bytes;
            give_back(card, take_first(device, &card->free_blocks[i]), bytes);
        }
    ts_card_end_turn(card, TS_OK);
}
