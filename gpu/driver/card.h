// A CUDA device. All its work goes into one stream, so memory that is freed can be given out again
// at once: whatever uses it next is queued behind its last use.
#ifndef TS_GPU_CARD_H
#define TS_GPU_CARD_H

#include <pthread.h>

#include "gpu/driver/libraries.h"
#include "tensor/core/device.h"

enum { TS_SIZE_CLASSES = 64 * 16 };

typedef struct {
    ts_device device; // first, so that a device is its card
    char name[16];
    ts_card_facts facts;
    CUdevice handle;
    // Threads of the C API share a card, and the lease's keeper frees and copies from its own. All
    // that follows is used only by the thread that has the turn. That goes for the stream too: what
    // another thread put into it during a capture would become part of the graph, and not be done.
    pthread_mutex_t turn; // recursive
    CUcontext context;    // NULL while it rests
    CUstream stream;
    size_t held_bytes; // in use or cached

    struct ts_free_block *free_blocks[TS_SIZE_CLASSES]; // memory.c
    bool has_explained;
    struct {
        void *bytes;
        CUevent free;                 // recorded after its last use
    } staging[2];                     // transfer.c
    int filling;                      // the one that uploads go through now,
    size_t filled_bytes;              // and how much of it they have taken
    struct ts_loaded_kernel **loaded; // launch.c
    void *blas;                       // blas.c
} ts_card;

static inline ts_card *ts_card_of(const ts_tensor *x) {
    return (ts_card *)ts_tensor_device(x);
}

static inline CUdeviceptr ts_address(const void *pointer) {
    return (CUdeviceptr)(uintptr_t)pointer;
}

ts_status ts_card_make_context(ts_card *card);
void ts_card_drop_context(ts_card *card);

// Makes the card's context this thread's. It goes before any other call to the driver.
static inline ts_status ts_card_enter(const ts_card *card) {
    return ts_driver.forked ? ts_driver_load() : CU(cuCtxSetCurrent(card->context));
}

// Takes the card's turn, and with `wake` gives it a context. Only ts_card_end_turn may follow a
// failure.
ts_status ts_card_take_turn(ts_card *card, bool wake);

static inline ts_status ts_card_end_turn(ts_card *card, ts_status status) {
    pthread_mutex_unlock(&card->turn);
    return status;
}

// Whether float32 products may round their operands to 10 bits, for the tensor cores.
void ts_allow_tf32(bool allowed);
bool ts_allows_tf32(void);

// Each frees what its part keeps in the context.
void ts_card_drop_staging(ts_card *card);
void ts_card_drop_kernels(ts_card *card);

void *ts_card_allocate(ts_device *device, size_t bytes);
void ts_card_release(ts_device *device, void *block, size_t bytes);
void ts_card_empty_cache(ts_device *device);

// For other lists like the card's `free_blocks`. The second moves their blocks into those.
size_t ts_free_bytes(struct ts_free_block *const *lists);
void ts_card_take_back(ts_card *card, struct ts_free_block **lists);

ts_status ts_card_upload(ts_device *device, void *to, const void *from, size_t bytes);
ts_status ts_card_download(ts_device *device, void *to, const void *from, size_t bytes);
ts_status ts_card_clear(ts_device *device, void *block, size_t bytes);
ts_status ts_card_copy(ts_card *card, void *to, const void *from, size_t bytes);
ts_status ts_card_synchronize(ts_device *device);

#endif
