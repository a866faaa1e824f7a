// The xz module: liblzma and libbz2.
#include <bzlib.h>
#include <limits.h>
#include <lzma.h>
#include <string.h>

#include "base/heap.h"
#include "base/module.h"
#include "io/codec/codec.h"

// The strongest preset takes 65 MiB to decode.
#define MOST_DICTIONARY_BYTES (UINT64_C(1) << 31)

static ts_status out_of_memory(size_t size) {
    ts_heap_exhausted(1, size);
    return TS_FAILED;
}

static ts_status run_bz2(const ts_codec *codec, ts_bytes in, ts_bytes *out, bool encodes) {
    if (in.size > UINT_MAX)
        return ts_fail("bz2 takes at most 4 GiB");
    unsigned size = (unsigned)TS_MIN(out->size, UINT_MAX);
    int result =
        encodes ? BZ2_bzBuffToBuffCompress(out->data, &size, in.data, (unsigned)in.size,
                                           codec->level, 0, 0)
                : BZ2_bzBuffToBuffDecompress(out->data, &size, in.data, (unsigned)in.size, 0, 0);
    if (result == BZ_MEM_ERROR)
        return out_of_memory(out->size);
    if (result != BZ_OK && encodes)
        return ts_fail("cannot compress with bz2 at level %d", codec->level);
    if (result != BZ_OK && result != BZ_OUTBUFF_FULL)
        return ts_fail("its bz2 data is damaged");
    out->size = result == BZ_OK ? size : SIZE_MAX;
    return TS_OK;
}

static lzma_ret start_raw(lzma_stream *stream, const char *chain, bool encodes) {
    lzma_filter filters[LZMA_FILTERS_MAX + 1];
    if (lzma_str_to_filters(chain, NULL, filters, LZMA_STR_ALL_FILTERS, NULL))
        return LZMA_OPTIONS_ERROR;
    lzma_ret result = (encodes ? lzma_raw_encoder : lzma_raw_decoder)(stream, filters);
    lzma_filters_free(filters, NULL);
    return result;
}

// Only a raw stream does not tell how it was compressed.
static lzma_ret start(lzma_stream *stream, const ts_codec *codec, bool encodes) {
    bool is_xz = strcmp(codec->compressor, "xz") == 0;
    if (!is_xz && strcmp(codec->compressor, "alone") != 0)
        return start_raw(stream, codec->compressor, encodes);
    if (!encodes)
        return lzma_auto_decoder(stream, MOST_DICTIONARY_BYTES, 0);
    if (is_xz)
        return lzma_easy_encoder(stream, (uint32_t)codec->level, LZMA_CHECK_CRC64);
    lzma_options_lzma options;
    if (lzma_lzma_preset(&options, (uint32_t)codec->level))
        return LZMA_OPTIONS_ERROR;
    return lzma_alone_encoder(stream, &options);
}

static ts_status run_lzma(const ts_codec *codec, ts_bytes in, ts_bytes *out, bool encodes) {
    lzma_stream stream = LZMA_STREAM_INIT;
    lzma_ret result = start(&stream, codec, encodes);
    stream.next_in = (const uint8_t *)in.data;
    stream.avail_in = in.size;
    stream.next_out = (uint8_t *)out->data;
    stream.avail_out = out->size;
    while (result == LZMA_OK)
        result = lzma_code(&stream, LZMA_FINISH);
    size_t room_left = stream.avail_out;
    lzma_end(&stream);
    if (result == LZMA_STREAM_END)
        out->size -= room_left;
    else if (result == LZMA_BUF_ERROR && room_left == 0)
        out->size = SIZE_MAX;
    else if (result == LZMA_MEM_ERROR)
        return out_of_memory(out->size);
    else if (result == LZMA_OPTIONS_ERROR)
        return ts_fail("liblzma does not take its settings (%s)", codec->compressor);
    else
        return ts_fail("its lzma data is damaged");
    return TS_OK;
}

static ts_status expand(const ts_codec *codec, ts_bytes in, ts_bytes *out) {
    return (codec->kind == TS_CODEC_BZ2 ? run_bz2 : run_lzma)(codec, in, out, false);
}

static ts_status compress(const ts_codec *codec, ts_bytes in, ts_bytes *out) {
    return (codec->kind == TS_CODEC_BZ2 ? run_bz2 : run_lzma)(codec, in, out, true);
}

TS_MODULE_EXPORT(ts_compressors) = {expand, compress};
