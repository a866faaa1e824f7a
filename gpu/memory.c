// A card's memory. The driver's own calls are slow, and freeing waits for the card, so freed blocks
// are kept until an allocation fails.
#include <stdlib.h>

#include "gpu/card.h"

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

void *ts_card_allocate(ts_device *device, size_t bytes) {
    ts_card *card = (ts_card *)device;
    struct ts_free_block **list = &card->free_blocks[size_class(&bytes)];
    if (*list)
        return take_first(device, list);
    CUdeviceptr base = 0;
    if (ts_card_enter(card) || CU(cuMemAlloc(&base, bytes)))
        return NULL;
    return (void *)(uintptr_t)base;
}

static void give_back(const ts_card *card, void *base) {
    ts_driver.cuCtxSetCurrent(card->context);
    ts_driver.cuStreamSynchronize(card->stream);
    ts_driver.cuMemFree(ts_address(base));
}

void ts_card_release(ts_device *device, void *block, size_t bytes) {
    ts_card *card = (ts_card *)device;
    struct ts_free_block **list = &card->free_blocks[size_class(&bytes)],
                         *kept = malloc(sizeof *kept);
    if (!kept) {
        give_back(card, block);
        return;
    }
    *kept = (struct ts_free_block){*list, block, bytes};
    *list = kept;
    device->cached += bytes;
}

void ts_card_empty_cache(ts_device *device) {
    ts_card *card = (ts_card *)device;
    for (int i = 0; i < TS_SIZE_CLASSES; i++)
        while (card->free_blocks[i])
            give_back(card, take_first(device, &card->free_blocks[i]));
}
