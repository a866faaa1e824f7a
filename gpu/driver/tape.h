// What a card was given while it was watched, kept so that it can be played again as CUDA graphs.
#ifndef TS_GPU_TAPE_H
#define TS_GPU_TAPE_H

#include "gpu/driver/card.h"

extern const ts_recorder ts_card_recorder;

// Puts work into the card's stream, and does nothing else: it may be called during a capture.
typedef ts_status (*ts_card_work)(ts_card *card, const void *data);

// Does the work, and notes it on the tape if this thread is making one.
ts_status ts_card_do(ts_card *card, ts_card_work work, const void *data, size_t size);

// The rest tell such a tape of what else happens.
void ts_tape_note_upload(ts_card *card, void *to, size_t bytes);
void ts_tape_note_download(const ts_card *card, const void *got, const void *from, size_t bytes);

// Where freed blocks go: a tape keeps those that its work may use.
ts_block_pool *ts_tape_free_blocks(const ts_card *card);

// Gives up the tape, and its blocks.
void ts_tape_spoil(ts_card *card);

#endif
