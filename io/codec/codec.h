// What is done to the bytes of a chunk before they are stored.
#ifndef TS_CODEC_H
#define TS_CODEC_H

#include "io/codec/kinds.h"

// In the order in which they encode.
typedef struct {
    int count;
    ts_codec steps[8];
} ts_codecs;

// Each replaces the bytes, which the caller frees also after a failure. `expected` is the size of
// the result, or 0 if that is not known.
ts_status ts_decode(const ts_codecs *codecs, ts_bytes *bytes, size_t expected);
ts_status ts_encode(const ts_codecs *codecs, ts_bytes *bytes);

// The table of the codecs and xz modules. Each gets the room in out->size, and leaves there what it
// wrote. `expand` gives TS_OK and leaves SIZE_MAX when it needs more.
typedef struct {
    ts_status (*expand)(const ts_codec *codec, ts_bytes in, ts_bytes *out);
    ts_status (*compress)(const ts_codec *codec, ts_bytes in, ts_bytes *out);
} ts_compressors;

#endif
