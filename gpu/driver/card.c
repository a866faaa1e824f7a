#include "gpu/driver/card.h"

#include <stdatomic.h>

#include "gpu/driver/compile.h"

void ts_card_drop_context(ts_card *card) {
    ts_driver.cuDevicePrimaryCtxRelease(card->handle);
    ts_driver.cuCtxSetCurrent(NULL);
    card->context = NULL;
}

ts_status ts_card_make_context(ts_card *card) {
    if (card->facts.architecture < TS_OLDEST_ARCHITECTURE)
        return ts_fail("the %s is sm_%d, and tshell needs sm_%d or later", card->facts.name,
                       card->facts.architecture, TS_OLDEST_ARCHITECTURE);
    CUcontext context;
    TS_TRY(ts_driver_load());
    TS_TRY(CU(cuDevicePrimaryCtxRetain(&context, card->handle)));
    card->context = context;
    if (ts_card_enter(card) == TS_OK &&
        CU(cuStreamCreate(&card->stream, CU_STREAM_NON_BLOCKING)) == TS_OK)
        return TS_OK;
    ts_card_drop_context(card);
    return TS_FAILED;
}

ts_status ts_card_take_turn(ts_card *card, bool wake) {
    pthread_mutex_lock(&card->turn);
    if (card->context)
        return ts_card_enter(card);
    return wake ? ts_card_make_context(card) : TS_OK;
}

static atomic_bool tf32_allowed;

void ts_allow_tf32(bool allowed) {
    tf32_allowed = allowed;
}

bool ts_allows_tf32(void) {
    return tf32_allowed;
}
