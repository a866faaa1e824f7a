#include "io/codec/checksums.h"

#include <pthread.h>

// How many terms the two running sums of Adler and Fletcher take before they are reduced.
enum { TERMS = 4096 };

static uint32_t ieee_table[256], castagnoli_table[256];
static uint16_t flac_table[256];

static uint32_t reflected_entry(uint32_t crc, uint32_t polynomial) {
    for (int bit = 0; bit < 8; bit++)
        crc = crc >> 1 ^ (crc & 1 ? polynomial : 0);
    return crc;
}

static void fill_tables(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        ieee_table[byte] = reflected_entry(byte, 0xedb88320);
        castagnoli_table[byte] = reflected_entry(byte, 0x82f63b78);
        uint32_t crc = byte << 8;
        for (int bit = 0; bit < 8; bit++)
            crc = crc << 1 ^ (crc & 0x8000 ? 0x8005 : 0);
        flac_table[byte] = (uint16_t)crc;
    }
}

static void require_tables(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);
}

static uint32_t reflected_crc(const uint32_t *table, const uint8_t *bytes, size_t size) {
    require_tables();
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++)
        crc = crc >> 8 ^ table[(crc ^ bytes[i]) & 0xff];
    return ~crc;
}

uint32_t ts_crc32(const uint8_t *bytes, size_t size) {
    return reflected_crc(ieee_table, bytes, size);
}

uint32_t ts_crc32c(const uint8_t *bytes, size_t size) {
    return reflected_crc(castagnoli_table, bytes, size);
}

uint16_t ts_crc16(const uint8_t *bytes, size_t size) {
    require_tables();
    uint16_t crc = 0;
    for (size_t i = 0; i < size; i++)
        crc = (uint16_t)(crc << 8 ^ flac_table[crc >> 8 ^ bytes[i]]);
    return crc;
}

uint32_t ts_adler32(const uint8_t *bytes, size_t size) {
    enum { MODULUS = 65521 };
    uint64_t low = 1, high = 0;
    for (size_t i = 0; i < size; i++) {
        low += bytes[i];
        high += low;
        if (i % TERMS == 0) {
            low %= MODULUS;
            high %= MODULUS;
        }
    }
    return (uint32_t)(high % MODULUS << 16 | low % MODULUS);
}

// In ones' complement, so that only a sum of zeros gives 0.
static uint64_t fold(uint64_t sum) {
    return sum ? (sum - 1) % UINT16_MAX + 1 : 0;
}

uint32_t ts_fletcher32(const uint8_t *bytes, size_t size) {
    uint64_t low = 0, high = 0;
    for (size_t i = 0; i < size; i += 2) {
        low += (uint64_t)bytes[i] << 8 | (i + 1 < size ? bytes[i + 1] : 0);
        high += low;
        if (i % TERMS == 0) {
            low = fold(low);
            high = fold(high);
        }
    }
    return (uint32_t)(fold(high) << 16 | fold(low));
}

static uint32_t rotate(uint32_t word, int bits) {
    return word << bits | word >> (32 - bits);
}

static void add_block(uint32_t state[3], const uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        state[i / 4] += (uint32_t)bytes[i] << 8 * (i % 4);
}

uint32_t ts_lookup3(const uint8_t *bytes, size_t size, uint32_t seed) {
    enum { BLOCK = 12 };
    static const int mixing[] = {4, 6, 8, 16, 19, 4}, closing[] = {14, 11, 25, 16, 4, 14, 24};
    uint32_t start = 0xdeadbeef + (uint32_t)size + seed;
    uint32_t state[3] = {start, start, start};
    if (size == 0)
        return start;
    for (; size > BLOCK; size -= BLOCK, bytes += BLOCK) {
        add_block(state, bytes, BLOCK);
        for (int round = 0; round < 6; round++) {
            uint32_t *word = &state[round % 3], *before = &state[(round + 2) % 3];
            *word = (*word - *before) ^ rotate(*before, mixing[round]);
            *before += state[(round + 1) % 3];
        }
    }
    add_block(state, bytes, size);
    for (int round = 0; round < 7; round++) {
        uint32_t *word = &state[(round + 2) % 3], before = state[(round + 1) % 3];
        *word = (*word ^ before) - rotate(before, closing[round]);
    }
    return state[2];
}
