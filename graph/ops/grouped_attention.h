// What GroupQueryAttention shares with its way for one token on a card, which is in token.c.
#ifndef TS_GROUPED_ATTENTION_H
#define TS_GROUPED_ATTENTION_H

#include "graph/ops/heads.h"

// Its inputs after the query, the key and the value.
enum {
    PAST_KEY = 3,
    PAST_VALUE,
    LAST_PLACES,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITIONS,
    GROUP_BIAS,
    SINKS,
    GROUPED_INPUTS
};

// Whether ts_attention can do all that the node asks for. For one token, a window is a slice.
bool ts_has_plain_scores(ts_invocation *c, int64_t length, int64_t total);

extern const ts_briefer ts_token_briefer;

// Sets *y and gives the caches, if the device's kernel for one token applies.
ts_status ts_attend_to_one_token(ts_invocation *c, const ts_tensor *const *heads, ts_tensor **y);

#endif
