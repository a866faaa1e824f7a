#include "base/xxh64.h"

#include <string.h>

static const uint64_t PRIME_1 = 0x9E3779B185EBCA87U, PRIME_2 = 0xC2B2AE3D27D4EB4FU,
                      PRIME_3 = 0x165667B19E3779F9U, PRIME_4 = 0x85EBCA77C2B2AE63U,
                      PRIME_5 = 0x27D4EB2F165667C5U;

enum { LANES = 4, STRIPE_BYTES = 8 * LANES };

static uint64_t rotate(uint64_t word, int bits) {
    return word << bits | word >> (64 - bits);
}

static uint64_t load(const uint8_t *at, size_t size) {
    uint64_t word = 0;
    memcpy(&word, at, size);
    return word;
}

static uint64_t absorb(uint64_t lane, uint64_t word) {
    return rotate(lane + word * PRIME_2, 31) * PRIME_1;
}

static uint64_t hash_stripes(const uint8_t *at, size_t count) {
    uint64_t lanes[LANES] = {PRIME_1 + PRIME_2, PRIME_2, 0, -PRIME_1};
    for (size_t stripe = 0; stripe < count; stripe++, at += STRIPE_BYTES) {
        lanes[0] = absorb(lanes[0], load(at, 8));
        lanes[1] = absorb(lanes[1], load(at + 8, 8));
        lanes[2] = absorb(lanes[2], load(at + 16, 8));
        lanes[3] = absorb(lanes[3], load(at + 24, 8));
    }
    uint64_t hash =
        rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
    for (int i = 0; i < LANES; i++)
        hash = (hash ^ absorb(0, lanes[i])) * PRIME_1 + PRIME_4;
    return hash;
}

uint64_t ts_xxh64(const void *bytes, size_t size) {
    const uint8_t *start = bytes;
    size_t at = size - size % STRIPE_BYTES;
    uint64_t hash = (at ? hash_stripes(start, size / STRIPE_BYTES) : PRIME_5) + size;
    for (; size - at >= 8; at += 8)
        hash = rotate(hash ^ absorb(0, load(start + at, 8)), 27) * PRIME_1 + PRIME_4;
    for (; size - at >= 4; at += 4)
        hash = rotate(hash ^ load(start + at, 4) * PRIME_1, 23) * PRIME_2 + PRIME_3;
    for (; at < size; at++)
        hash = rotate(hash ^ start[at] * PRIME_5, 11) * PRIME_1;
    hash = (hash ^ hash >> 33) * PRIME_2;
    hash = (hash ^ hash >> 29) * PRIME_3;
    return hash ^ hash >> 32;
}
