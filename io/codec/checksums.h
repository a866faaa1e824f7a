// The checksums that stored chunks and sounds carry.
#ifndef TS_CHECKSUMS_H
#define TS_CHECKSUMS_H

#include <stddef.h>
#include <stdint.h>

uint32_t ts_crc32(const uint8_t *bytes, size_t size);
uint32_t ts_crc32c(const uint8_t *bytes, size_t size);
uint32_t ts_adler32(const uint8_t *bytes, size_t size);

// As HDF5 has it, over words with the high byte first.
uint32_t ts_fletcher32(const uint8_t *bytes, size_t size);

// Bob Jenkins's lookup3, in its little-endian form.
uint32_t ts_lookup3(const uint8_t *bytes, size_t size, uint32_t seed);

// FLAC's, with the polynomial 0x8005.
uint16_t ts_crc16(const uint8_t *bytes, size_t size);

#endif
