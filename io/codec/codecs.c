// The codecs module: libdeflate, Zstandard, Blosc, LZF and LZ4.
#include <blosc.h>
#include <errno.h>
#include <libdeflate.h>
#include <lz4.h>
#include <lzf.h>
#include <string.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/heap.h"
#include "base/module.h"
#include "io/codec/codec.h"

typedef enum { DONE, NEEDS_ROOM, DAMAGED, NO_MEMORY } outcome;

static bool starts_gzip(ts_bytes in) {
    return in.size > 0 && *in.data == '\x1f';
}

// bgzip and `cat` leave several members of gzip in a row.
static outcome inflate(const ts_codec *codec, ts_bytes in, ts_bytes *out) {
    struct libdeflate_decompressor *state = libdeflate_alloc_decompressor();
    if (!state)
        return NO_MEMORY;
    bool is_gzip = codec->kind == TS_CODEC_GZIP;
    size_t size = 0;
    enum libdeflate_result result;
    do {
        size_t taken = 0, made = 0;
        result = (is_gzip ? libdeflate_gzip_decompress_ex : libdeflate_zlib_decompress_ex)(
            state, in.data, in.size, out->data + size, out->size - size, &taken, &made);
        in = (ts_bytes){in.data + taken, in.size - taken};
        size += made;
    } while (result == LIBDEFLATE_SUCCESS && is_gzip && starts_gzip(in));
    libdeflate_free_decompressor(state);
    out->size = size;
    if (result == LIBDEFLATE_SUCCESS)
        return DONE;
    return result == LIBDEFLATE_INSUFFICIENT_SPACE ? NEEDS_ROOM : DAMAGED;
}

static outcome expand_zstd(ts_bytes in, ts_bytes *out) {
    out->size = ZSTD_decompress(out->data, out->size, in.data, in.size);
    if (!ZSTD_isError(out->size))
        return DONE;
    return ZSTD_getErrorCode(out->size) == ZSTD_error_dstSize_tooSmall ? NEEDS_ROOM : DAMAGED;
}

// Some writers store their whole buffer, so a frame ends where its header says.
static outcome expand_blosc(ts_bytes in, ts_bytes *out) {
    size_t size, frame_size, block_size;
    if (in.size < BLOSC_MIN_HEADER_LENGTH)
        return DAMAGED;
    blosc_cbuffer_sizes(in.data, &size, &frame_size, &block_size);
    if (frame_size > in.size || blosc_cbuffer_validate(in.data, frame_size, &size) < 0)
        return DAMAGED;
    if (size > out->size)
        return NEEDS_ROOM;
    return blosc_decompress_ctx(in.data, out->data, out->size = size, 1) == (int)size ? DONE
                                                                                      : DAMAGED;
}

static outcome expand_lzf(ts_bytes in, ts_bytes *out) {
    errno = 0;
    out->size =
        in.size ? lzf_decompress(in.data, (unsigned)in.size, out->data, (unsigned)out->size) : 0;
    if (out->size)
        return DONE;
    return errno == E2BIG ? NEEDS_ROOM : DAMAGED;
}

// As numcodecs has it: the size, and then one block.
static outcome expand_lz4(ts_bytes in, ts_bytes *out) {
    int32_t size = -1;
    memcpy(&size, in.data, TS_MIN(in.size, 4));
    if (size < 0 || in.size > INT32_MAX)
        return DAMAGED;
    if ((size_t)size > out->size)
        return NEEDS_ROOM;
    out->size = (size_t)size;
    return LZ4_decompress_safe(in.data + 4, out->data, (int)in.size - 4, size) == size ? DONE
                                                                                       : DAMAGED;
}

static outcome expand_by_kind(const ts_codec *codec, ts_bytes in, ts_bytes *out) {
    switch (codec->kind) {
    case TS_CODEC_ZSTD:
        return expand_zstd(in, out);
    case TS_CODEC_BLOSC:
        return expand_blosc(in, out);
    case TS_CODEC_LZF:
        return expand_lzf(in, out);
    case TS_CODEC_LZ4:
        return expand_lz4(in, out);
    default:
        return inflate(codec, in, out);
    }
}

static ts_status expand(const ts_codec *codec, ts_bytes in, ts_bytes *out) {
    outcome result = expand_by_kind(codec, in, out);
    if (result == NO_MEMORY)
        return ts_heap_exhausted(1, out->size), TS_FAILED;
    out->size = result == NEEDS_ROOM ? SIZE_MAX : out->size;
    return result == DAMAGED ? ts_fail("its %s data is damaged", ts_codec_names[codec->kind])
                             : TS_OK;
}

// Each gives the size, or 0.
static size_t deflate(const ts_codec *codec, ts_bytes in, ts_bytes out) {
    struct libdeflate_compressor *state =
        libdeflate_alloc_compressor(codec->level < 0 ? 6 : codec->level);
    if (!state)
        return 0;
    size_t size = codec->kind == TS_CODEC_GZIP
                      ? libdeflate_gzip_compress(state, in.data, in.size, out.data, out.size)
                      : libdeflate_zlib_compress(state, in.data, in.size, out.data, out.size);
    libdeflate_free_compressor(state);
    return size;
}

static size_t compress_lz4(ts_bytes in, ts_bytes out) {
    int32_t size = (int32_t)TS_MIN(in.size, INT32_MAX);
    memcpy(out.data, &size, 4);
    int made =
        LZ4_compress_default(in.data, out.data + 4, size, (int)TS_MIN(out.size - 4, INT32_MAX));
    return made > 0 ? (size_t)made + 4 : 0;
}

static ts_status compress(const ts_codec *codec, ts_bytes in, ts_bytes *out) {
    if (codec->kind == TS_CODEC_ZSTD) {
        out->size = ZSTD_compress(out->data, out->size, in.data, in.size, codec->level);
        out->size = ZSTD_isError(out->size) ? 0 : out->size;
    } else if (codec->kind == TS_CODEC_BLOSC) {
        int size = blosc_compress_ctx(codec->level, codec->shuffle, (size_t)TS_MAX(codec->width, 1),
                                      in.size, in.data, out->data, out->size,
                                      codec->compressor ? codec->compressor : "lz4", 0, 1);
        out->size = (size_t)TS_MAX(size, 0);
    } else if (codec->kind == TS_CODEC_LZF) {
        out->size = lzf_compress(in.data, (unsigned)in.size, out->data, (unsigned)out->size);
    } else if (codec->kind == TS_CODEC_LZ4) {
        out->size = compress_lz4(in, *out);
    } else {
        out->size = deflate(codec, in, *out);
    }
    return out->size ? TS_OK
                     : ts_fail("cannot compress with %s at level %d", ts_codec_names[codec->kind],
                               codec->level);
}

TS_MODULE_EXPORT(ts_compressors) = {expand, compress};
