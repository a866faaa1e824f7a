// Copies between the host and a card. They go through two pinned buffers, so that the host fills or
// empties one while the card works on the other. Small uploads do too: the driver does not promise
// to have read other memory by the time that an asynchronous copy returns.
#include <string.h>

#include "base/interrupt.h"
#include "gpu/driver/tape.h"

enum { STAGING_BYTES = 4 << 20, STAGING_ALIGNMENT = 256 };

static ts_status prepare(ts_card *card) {
    for (int i = 0; i < TS_COUNT(card->staging); i++) {
        if (!card->staging[i].free)
            TS_TRY(CU(cuEventCreate(&card->staging[i].free, CU_EVENT_DISABLE_TIMING)));
        if (!card->staging[i].bytes)
            TS_TRY(CU(cuMemHostAlloc(&card->staging[i].bytes, STAGING_BYTES, 0)));
    }
    return TS_OK;
}

void ts_card_drop_staging(ts_card *card) {
    for (int i = 0; i < TS_COUNT(card->staging); i++) {
        if (card->staging[i].free)
            ts_driver.cuEventDestroy(card->staging[i].free);
        if (card->staging[i].bytes)
            ts_driver.cuMemFreeHost(card->staging[i].bytes);
    }
    memset(card->staging, 0, sizeof card->staging);
    card->filled_bytes = 0;
}

// Uploads follow each other in a buffer, and wait only when they have gone round both.
static ts_status find_room(ts_card *card, size_t bytes, void **room) {
    if (card->filled_bytes + bytes > STAGING_BYTES) {
        TS_TRY(CU(cuEventRecord(card->staging[card->filling].free, card->stream)));
        TS_TRY(CU(cuEventSynchronize(card->staging[!card->filling].free)));
        card->filling = !card->filling;
        card->filled_bytes = 0;
    }
    *room = (char *)card->staging[card->filling].bytes + card->filled_bytes;
    card->filled_bytes += (bytes + STAGING_ALIGNMENT - 1) / STAGING_ALIGNMENT * STAGING_ALIGNMENT;
    return TS_OK;
}

static ts_status upload(ts_card *card, void *to, const void *from, size_t bytes) {
    TS_TRY(prepare(card));
    for (size_t done = 0; done < bytes; done += STAGING_BYTES) {
        size_t piece = TS_MIN(bytes - done, STAGING_BYTES);
        void *room;
        TS_TRY(done ? ts_interrupt_check() : TS_OK);
        TS_TRY(find_room(card, piece, &room));
        memcpy(room, (const char *)from + done, piece);
        TS_TRY(CU(cuMemcpyHtoDAsync(ts_address(to) + done, room, piece, card->stream)));
    }
    return TS_OK;
}

static ts_status request(const ts_card *card, const void *from, size_t bytes, size_t done) {
    int slot = (int)(done / STAGING_BYTES % 2);
    if (done >= bytes)
        return TS_OK;
    TS_TRY(CU(cuMemcpyDtoHAsync(card->staging[slot].bytes, ts_address(from) + done,
                                TS_MIN(bytes - done, STAGING_BYTES), card->stream)));
    return CU(cuEventRecord(card->staging[slot].free, card->stream));
}

static ts_status download(ts_card *card, void *to, const void *from, size_t bytes) {
    TS_TRY(prepare(card));
    card->filled_bytes = STAGING_BYTES; // if this stops short, the card may still write there
    TS_TRY(request(card, from, bytes, 0));
    for (size_t done = 0; done < bytes; done += STAGING_BYTES) {
        int slot = (int)(done / STAGING_BYTES % 2);
        TS_TRY(done ? ts_interrupt_check() : TS_OK);
        TS_TRY(request(card, from, bytes, done + STAGING_BYTES));
        TS_TRY(CU(cuEventSynchronize(card->staging[slot].free)));
        memcpy((char *)to + done, card->staging[slot].bytes, TS_MIN(bytes - done, STAGING_BYTES));
    }
    card->filled_bytes = bytes ? 0 : STAGING_BYTES; // all earlier work is done, if there was a wait
    return TS_OK;
}

ts_status ts_card_upload(ts_device *device, void *to, const void *from, size_t bytes) {
    ts_card *card = (ts_card *)device;
    TS_TRY(ts_card_end_turn(card, ts_card_take_turn(card, true) ? TS_FAILED
                                                                : upload(card, to, from, bytes)));
    ts_tape_note_upload(card, to, bytes);
    return TS_OK;
}

ts_status ts_card_download(ts_device *device, void *to, const void *from, size_t bytes) {
    ts_card *card = (ts_card *)device;
    TS_TRY(ts_card_end_turn(card, ts_card_take_turn(card, true) ? TS_FAILED
                                                                : download(card, to, from, bytes)));
    ts_tape_note_download(card, to, from, bytes);
    return TS_OK;
}

// With no source, it clears.
typedef struct {
    CUdeviceptr to, from;
    size_t bytes;
} filling;

static ts_status fill(ts_card *card, const void *data) {
    const filling *f = data;
    return f->from ? CU(cuMemcpyDtoDAsync(f->to, f->from, f->bytes, card->stream))
                   : CU(cuMemsetD8Async(f->to, 0, f->bytes, card->stream));
}

ts_status ts_card_copy(ts_card *card, void *to, const void *from, size_t bytes) {
    return ts_card_do(card, fill, &(filling){ts_address(to), ts_address(from), bytes},
                      sizeof(filling));
}

ts_status ts_card_clear(ts_device *device, void *block, size_t bytes) {
    return ts_card_copy((ts_card *)device, block, NULL, bytes);
}

// Other libraries in the process order their work on shared tensors by the legacy default stream.
ts_status ts_card_synchronize(ts_device *device) {
    ts_card *card = (ts_card *)device;
    ts_status status = ts_card_take_turn(card, false);
    if (status == TS_OK && card->context)
        status = CU(cuStreamSynchronize(card->stream));
    if (status == TS_OK && card->context)
        status = CU(cuStreamSynchronize(CU_STREAM_LEGACY));
    return ts_card_end_turn(card, status);
}
