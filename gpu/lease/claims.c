#include "gpu/lease/claims.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/heap.h"

enum { FORMAT_VERSION = 1, VALUE_BITS = 40, FIELD_BITS = 4, NUMBER_BITS = 16 };
enum { MOST_LOCKS = 1 << 14, STALE_MS = 3000 };

#define VALUES (INT64_C(1) << VALUE_BITS)

const char *ts_claims_folder(void) {
    const char *chosen = getenv("TSHELL_LEASE_DIR");
    return chosen && *chosen ? chosen : "/tmp/tshell-leases";
}

int64_t ts_claims_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

int64_t ts_claims_key(const ts_card_facts *card) {
    return (int64_t)(ts_hash(card->uuid, sizeof card->uuid) % (VALUES - 1)) + 1;
}

ts_status ts_claims_fail(const char *reason) {
    return ts_fail("cannot use the folder of GPU leases, %s: %s; TSHELL_LEASE_DIR can name another",
                   ts_claims_folder(), reason);
}

ts_status ts_claim_open(ts_own_claim *own, bool make) {
    bool made = make && mkdir(ts_claims_folder(), 0755) == 0;
    *own = (ts_own_claim){
        open(ts_claims_folder(), O_RDONLY | O_DIRECTORY | O_CLOEXEC | (made ? O_NOFOLLOW : 0))};
    if (own->folder < 0)
        return !make && errno == ENOENT ? TS_OK : ts_claims_fail(strerror(errno));
    if (made)
        fchmod(own->folder, 0755); // whatever the umask, others must be able to read it
    return TS_OK;
}

void ts_claim_close(ts_own_claim *own) {
    if (own->folder >= 0)
        close(own->folder);
    own->folder = -1;
}

static int64_t place_of(int64_t number, int64_t field) {
    return ((((int64_t)FORMAT_VERSION << NUMBER_BITS) + number) << FIELD_BITS | field)
           << VALUE_BITS;
}

static ts_status change(const ts_own_claim *own, short type, int64_t start, int64_t length) {
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
    return fcntl(own->folder, F_OFD_SETLK, &lock) == 0 ? TS_OK : ts_claims_fail(strerror(errno));
}

// A value of 0 takes no lock.
ts_status ts_claim_set(const ts_own_claim *own, ts_claim_field field, const int64_t *values,
                       int count) {
    TS_TRY(change(own, F_UNLCK, place_of(own->number, field), VALUES));
    for (int i = 0; i < count; i++)
        if (values[i] > 0)
            TS_TRY(change(own, F_RDLCK,
                          place_of(own->number, field) + TS_MIN(values[i], VALUES - 1), 1));
    return TS_OK;
}

static ts_status note(ts_claims *claims, int64_t place) {
    int number = (int)(place >> (VALUE_BITS + FIELD_BITS)) % (1 << NUMBER_BITS);
    int field = (int)(place >> VALUE_BITS) % (1 << FIELD_BITS);
    if ((!claims->count || claims->items[claims->count - 1].number != number) &&
        !TS_APPEND(claims->items, claims->count))
        return TS_FAILED;
    ts_claim *claim = &claims->items[claims->count - 1];
    claim->number = number;
    if (field < TS_CLAIM_WANTS)
        claim->fields[field] = place % VALUES;
    else if (field == TS_CLAIM_WANTS && claim->want_count < TS_MAX_CARDS)
        claim->wants[claim->want_count++] = place % VALUES;
    return TS_OK;
}

// The kernel names any one lock in a range, so the parts on both sides of it are searched again.
static ts_status search(int folder, int64_t start, int64_t end, ts_claims *claims, int *budget) {
    while (start < end) {
        struct flock lock = {
            .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = end - start};
        if (fcntl(folder, F_OFD_GETLK, &lock) < 0)
            return ts_claims_fail(strerror(errno));
        if (lock.l_type == F_UNLCK)
            break;
        if (lock.l_len != 1 || --*budget < 0)
            return ts_claims_fail("another program has locks on it");
        TS_TRY(search(folder, start, lock.l_start, claims, budget));
        TS_TRY(note(claims, lock.l_start));
        start = lock.l_start + 1;
    }
    return TS_OK;
}

ts_status ts_claims_read(const ts_own_claim *own, ts_claims *claims) {
    int budget = MOST_LOCKS;
    *claims = (ts_claims){0};
    return own->folder < 0 ? TS_OK
                           : search(own->folder, place_of(0, 0), place_of(1 << NUMBER_BITS, 0),
                                    claims, &budget);
}

bool ts_claim_is_waiting(const ts_claim *claim) {
    return !claim->fields[TS_CLAIM_HOLDS] && claim->want_count > 0 &&
           ts_claims_now() - claim->fields[TS_CLAIM_SEEN] < STALE_MS;
}

bool ts_claim_wants(const ts_claim *claim, int64_t key) {
    for (int i = 0; i < claim->want_count; i++)
        if (claim->wants[i] == key)
            return true;
    return false;
}
