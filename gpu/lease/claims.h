// Claims on cards, which processes show each other through locks on one folder.
//
// No file is made or opened in it, so nothing that another user puts there matters, and a claim
// ends with its process. Each field of a claim is a shared lock on one byte of the folder itself,
// and the place of that byte is the data. From the top, its bits are: the format's version, 3; the
// claim's number, 16; the field, 4; and its value, 40. Whoever decides holds a flock on the folder.
#ifndef TS_CLAIMS_H
#define TS_CLAIMS_H

#include <stdint.h>

#include "tensor/core/device.h"

typedef enum {
    TS_CLAIM_PROCESS,
    TS_CLAIM_USER,
    TS_CLAIM_HALVES,   // of a card
    TS_CLAIM_DURATION, // in milliseconds, as are all times
    TS_CLAIM_ASKED,    // when it began to wait
    TS_CLAIM_SEEN,     // when a waiter last looked; or when a holder began or ended its call
    TS_CLAIM_URGENT,   // others have gone before it too often
    TS_CLAIM_IDLE,     // it only keeps its weights on the card
    TS_CLAIM_HOLDS,    // the key of a card, which is never 0
    TS_CLAIM_WANTS,    // the same; this field alone may come several times
} ts_claim_field;

typedef struct {
    int number, want_count;
    int64_t fields[TS_CLAIM_WANTS], wants[TS_MAX_CARDS];
} ts_claim;

typedef struct {
    int count;
    ts_claim *items; // for free()
} ts_claims;

// Our own claim.
typedef struct {
    int folder, number; // the first is -1 when there is none
} ts_own_claim;

// TSHELL_LEASE_DIR, or the one that all users share.
const char *ts_claims_folder(void);

// Fails, saying that the folder cannot be used.
ts_status ts_claims_fail(const char *reason);

int64_t ts_claims_now(void);

// From a card's UUID, so that it does not depend on which cards a process sees.
int64_t ts_claims_key(const ts_card_facts *card);

// With `make`, a folder that is missing is made.
ts_status ts_claim_open(ts_own_claim *own, bool make);
void ts_claim_close(ts_own_claim *own);

// Those of all other open claims. None, if `own` could not find the folder.
ts_status ts_claims_read(const ts_own_claim *own, ts_claims *claims);

// Replaces the field's values.
ts_status ts_claim_set(const ts_own_claim *own, ts_claim_field field, const int64_t *values,
                       int count);

static inline ts_status ts_claim_put(const ts_own_claim *own, ts_claim_field field, int64_t value) {
    return ts_claim_set(own, field, &value, 1);
}

// Whether it waits, and is not stopped.
bool ts_claim_is_waiting(const ts_claim *claim);

bool ts_claim_wants(const ts_claim *claim, int64_t key);

// queue.c

typedef struct {
    double seconds, most_wait;
    int halves;
} ts_lease_request;

// Into the order in which waiters get cards.
void ts_claims_sort(ts_claims *claims);

// Waits for a card, and gives its number. `only` may name the one card that will do, or be -1.
ts_status ts_claim_acquire(ts_own_claim *own, const ts_lease_request *request, int only, int *card);

#endif
