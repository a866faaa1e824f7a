// One step of what is done to the bytes of a chunk.
#ifndef TS_CODEC_KINDS_H
#define TS_CODEC_KINDS_H

#include "io/store/blob.h"

typedef enum {
    // HDF5 has those up to LZ4 too.
    TS_CODEC_SHUFFLE,
    TS_CODEC_CRC32C,
    // In the codecs module.
    TS_CODEC_ZLIB,
    TS_CODEC_GZIP,
    TS_CODEC_ZSTD,
    TS_CODEC_BLOSC,
    TS_CODEC_LZF,
    TS_CODEC_LZ4,
    // In the xz module.
    TS_CODEC_BZ2,
    TS_CODEC_LZMA,
    // More checksums.
    TS_CODEC_CRC32,
    TS_CODEC_ADLER32,
    TS_CODEC_FLETCHER32,
    TS_CODEC_LOOKUP3,
    // See filters.h.
    TS_CODEC_ASTYPE,
    TS_CODEC_DELTA,
    TS_CODEC_SCALE_OFFSET,
    TS_CODEC_CATEGORIZE,
    TS_CODEC_PACKBITS,
    TS_CODEC_BASE64,
} ts_codec_kind;

// In that order, and ended by NULL.
extern const char *const ts_codec_names[];

// A number as it lies in a chunk.
typedef struct {
    ts_dtype dtype;
    bool swapped; // its highest byte comes first
} ts_stored_type;

typedef struct {
    ts_codec_kind kind;
    int level, width; // the width is an element's
    int shuffle;      // for Blosc: 0, 1 by bytes, 2 by bits
    // For Blosc its name. For LZMA "xz", "alone", or the filters of a raw stream as xz(1) has them.
    const char *compressor;
    bool sum_first;                  // a checksum stands before the bytes
    uint32_t seed;                   // for lookup3
    ts_stored_type decoded, encoded; // for filters
    double scale, offset;
    ts_bytes labels; // the categories, each of `width` bytes
} ts_codec;

#endif
