// Waiting for a card. Each waiter works out the same order from the claims, and takes a card when
// that order gives it one.
#include <errno.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "base/rank.h"
#include "gpu/lease/claims.h"

enum { POLL_MS = 10, SILENT_MS = 200, MOST_OVERTAKINGS = 8 };

typedef struct {
    ts_own_claim *own;
    ts_claim claim;
    int cards[TS_MAX_CARDS]; // of each key that it wants
    int64_t overtakers[MOST_OVERTAKINGS];
    int overtaken, ahead;
    bool listed;
} waiter;

// The urgent go first, as they came, and then the shortest.
static int compare(const void *one, const void *other) {
    const int64_t *a = ((const ts_claim *)one)->fields, *b = ((const ts_claim *)other)->fields;
    const int64_t differences[] = {
        b[TS_CLAIM_URGENT] - a[TS_CLAIM_URGENT],
        a[TS_CLAIM_URGENT] ? 0 : a[TS_CLAIM_DURATION] - b[TS_CLAIM_DURATION],
        a[TS_CLAIM_ASKED] - b[TS_CLAIM_ASKED],
        ((const ts_claim *)one)->number - ((const ts_claim *)other)->number};
    for (int i = 0; i < TS_COUNT(differences); i++)
        if (differences[i])
            return differences[i] < 0 ? -1 : 1;
    return 0;
}

void ts_claims_sort(ts_claims *claims) {
    if (claims->count)
        qsort(claims->items, (size_t)claims->count, sizeof *claims->items, compare);
}

static int64_t load_of(const ts_claims *claims, int64_t key) {
    int64_t halves = 0;
    for (int i = 0; i < claims->count; i++)
        halves += claims->items[i].fields[TS_CLAIM_HOLDS] == key
                      ? claims->items[i].fields[TS_CLAIM_HALVES]
                      : 0;
    return halves;
}

// The place in `wants` of the freest card. Of equals, it is the first.
static int freest(const ts_claims *claims, const ts_claim *claim) {
    int best = 0;
    for (int i = 1; i < claim->want_count; i++)
        best = load_of(claims, claim->wants[i]) < load_of(claims, claim->wants[best]) ? i : best;
    return best;
}

// Each waiter before us is given its freest card, also where it does not fit yet, so that a whole
// card can come free for it. Gives the place of our card, or -1.
static int choose(waiter *w, ts_claims *claims) {
    ts_claims_sort(claims);
    w->ahead = 0;
    for (ts_claim *other = claims->items; other != claims->items + claims->count; other++)
        if (ts_claim_is_waiting(other) && compare(other, &w->claim) < 0) {
            other->fields[TS_CLAIM_HOLDS] = other->wants[freest(claims, other)];
            w->ahead++;
        }
    int best = freest(claims, &w->claim);
    return load_of(claims, w->claim.wants[best]) + w->claim.fields[TS_CLAIM_HALVES] <= 2 ? best
                                                                                         : -1;
}

static void count_overtakers(waiter *w, const ts_claims *claims) {
    for (const ts_claim *other = claims->items; other != claims->items + claims->count; other++) {
        int64_t asked = other->fields[TS_CLAIM_ASKED], name = asked << 16 | other->number;
        bool is_new = asked > w->claim.fields[TS_CLAIM_ASKED] &&
                      ts_claim_wants(&w->claim, other->fields[TS_CLAIM_HOLDS]);
        for (int i = 0; i < w->overtaken; i++)
            is_new &= w->overtakers[i] != name;
        if (is_new && w->overtaken < MOST_OVERTAKINGS)
            w->overtakers[w->overtaken++] = name;
    }
    w->claim.fields[TS_CLAIM_URGENT] = w->overtaken == MOST_OVERTAKINGS;
}

static ts_status publish(const waiter *w) {
    for (int field = 0; field < TS_CLAIM_WANTS; field++)
        if (!w->listed || field >= TS_CLAIM_SEEN)
            TS_TRY(ts_claim_put(w->own, (ts_claim_field)field, w->claim.fields[field]));
    bool holds = w->claim.fields[TS_CLAIM_HOLDS];
    return w->listed && !holds ? TS_OK
                               : ts_claim_set(w->own, TS_CLAIM_WANTS, w->claim.wants,
                                              holds ? 0 : w->claim.want_count);
}

// The claims come in the order of their numbers.
static ts_status decide(waiter *w, ts_claims *claims, int *card) {
    TS_TRY(ts_claims_read(w->own, claims));
    for (int i = 0; !w->listed && i < claims->count; i++)
        w->claim.number = w->own->number += claims->items[i].number == w->own->number;
    count_overtakers(w, claims);
    int chosen = choose(w, claims);
    *card = chosen < 0 ? -1 : w->cards[chosen];
    w->claim.fields[TS_CLAIM_HOLDS] = chosen < 0 ? 0 : w->claim.wants[chosen];
    w->claim.fields[TS_CLAIM_SEEN] = ts_claims_now();
    TS_TRY(publish(w));
    w->listed = true;
    return TS_OK;
}

static ts_status try_once(waiter *w, int *card) {
    ts_claims claims = {0};
    if (flock(w->own->folder, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK ? TS_OK : ts_claims_fail(strerror(errno));
    ts_status status = decide(w, &claims, card);
    flock(w->own->folder, LOCK_UN);
    free(claims.items);
    return status;
}

// That of the process's local rank comes first.
static ts_status list_cards(waiter *w, int only) {
    const ts_backend *cuda = ts_cuda();
    for (int turn = 0; cuda && turn < cuda->count(); turn++) {
        int i = (turn + ts_rank_of_process().local_rank) % cuda->count();
        ts_card_facts facts;
        if ((only < 0 || i == only) && cuda->inspect(i, &facts) == TS_OK) {
            w->cards[w->claim.want_count] = i;
            w->claim.wants[w->claim.want_count++] = ts_claims_key(&facts);
        }
    }
    return w->claim.want_count ? TS_OK : TS_FAILED;
}

static ts_status wait_for_card(waiter *w, const ts_lease_request *request, int *card) {
    for (bool announced = false;; nanosleep(&(struct timespec){0, POLL_MS * 1000000L}, NULL)) {
        TS_TRY(ts_interrupt_check());
        TS_TRY(try_once(w, card));
        int64_t waited = ts_claims_now() - w->claim.fields[TS_CLAIM_ASKED];
        if (*card >= 0)
            return TS_OK;
        if ((double)waited > 1000 * request->most_wait)
            return ts_fail("no GPU came free in %g s: tshell gpu shows who has them, and the "
                           "option wait sets this limit",
                           request->most_wait);
        if (waited > SILENT_MS && !announced)
            ts_notice("waiting for a GPU for up to %g s, with %d in the queue ahead",
                      request->most_wait, w->ahead);
        announced |= waited > SILENT_MS;
    }
}

ts_status ts_claim_acquire(ts_own_claim *own, const ts_lease_request *request, int only,
                           int *card) {
    waiter w = {own,
                .claim.fields = {getpid(), getuid(), request->halves,
                                 (int64_t)TS_MIN(1000 * request->seconds, 1e12), ts_claims_now()}};
    *card = -1;
    if (list_cards(&w, only) || ts_claim_open(own, true) || wait_for_card(&w, request, card)) {
        ts_claim_close(own);
        return TS_FAILED;
    }
    return TS_OK;
}
