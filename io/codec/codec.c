#include "io/codec/codec.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/module.h"
#include "io/codec/checksums.h"
#include "io/codec/filters.h"

const char *const ts_codec_names[] = {"shuffle",
                                      "crc32c",
                                      "zlib",
                                      "gzip",
                                      "zstd",
                                      "blosc",
                                      "lzf",
                                      "lz4",
                                      "bz2",
                                      "lzma",
                                      "crc32",
                                      "adler32",
                                      "fletcher32",
                                      "jenkins_lookup3",
                                      "astype",
                                      "delta",
                                      "fixedscaleoffset",
                                      "categorize",
                                      "packbits",
                                      "base64",
                                      NULL};

// A chunk of unknown size may expand to this much.
#define MOST_BYTES ((size_t)1 << 31)

static bool is_filter(const ts_codec *codec) {
    return codec->kind >= TS_CODEC_ASTYPE;
}

static bool is_compressor(const ts_codec *codec) {
    return codec->kind >= TS_CODEC_ZLIB && codec->kind <= TS_CODEC_LZMA;
}

static const ts_compressors *module_of(const ts_codec *codec) {
    static ts_module usual = {
        .name = "codecs",
        .package = "libdeflate-dev, libzstd-dev, libblosc-dev, liblzf-dev and liblz4-dev"};
    static ts_module xz = {.name = "xz", .package = "liblzma-dev and libbz2-dev"};
    return ts_module_load(codec->kind >= TS_CODEC_BZ2 ? &xz : &usual);
}

// With a constant width, the compiler makes this a few vector instructions.
static inline void interleave(char *restrict to, const char *restrict from, size_t count,
                              size_t width) {
    for (size_t i = 0; i < count; i++)
        for (size_t byte = 0; byte < width; byte++)
            to[i * width + byte] = from[byte * count + i];
}

static void shuffle(ts_bytes in, char *out, size_t width, bool encodes) {
    size_t count = in.size / width;
    if (encodes)
        interleave(out, in.data, width, count);
    else if (width == 2)
        interleave(out, in.data, count, 2);
    else if (width == 4)
        interleave(out, in.data, count, 4);
    else if (width == 8)
        interleave(out, in.data, count, 8);
    else
        interleave(out, in.data, count, width);
    memcpy(out + count * width, in.data + count * width, in.size % width);
}

static uint32_t checksum(const ts_codec *codec, const char *data, size_t size) {
    const uint8_t *bytes = (const uint8_t *)data;
    switch (codec->kind) {
    case TS_CODEC_CRC32:
        return ts_crc32(bytes, size);
    case TS_CODEC_ADLER32:
        return ts_adler32(bytes, size);
    case TS_CODEC_FLETCHER32:
        return ts_fletcher32(bytes, size);
    case TS_CODEC_LOOKUP3:
        return ts_lookup3(bytes, size, codec->seed);
    default:
        return ts_crc32c(bytes, size);
    }
}

static void add_checksum(const ts_codec *codec, ts_bytes in, ts_bytes *out) {
    uint32_t sum = checksum(codec, in.data, in.size);
    memcpy(out->data + (codec->sum_first ? sizeof sum : 0), in.data, in.size);
    memcpy(out->data + (codec->sum_first ? 0 : in.size), &sum, sizeof sum);
    out->size = in.size + sizeof sum;
}

static ts_status remove_checksum(const ts_codec *codec, ts_bytes in, ts_bytes *out) {
    uint32_t sum;
    if (in.size < sizeof sum)
        return ts_fail("it is too short to have its checksum");
    out->size = in.size - sizeof sum;
    memcpy(out->data, in.data + (codec->sum_first ? sizeof sum : 0), out->size);
    memcpy(&sum, in.data + (codec->sum_first ? 0 : out->size), sizeof sum);
    return sum == checksum(codec, out->data, out->size) ? TS_OK : ts_fail("its checksum is wrong");
}

static ts_status run(const ts_codec *codec, ts_bytes in, ts_bytes *out, bool encodes) {
    if (is_filter(codec))
        return (encodes ? ts_filter_encode : ts_filter_decode)(codec, in, out);
    if (is_compressor(codec)) {
        const ts_compressors *module = module_of(codec);
        if (!module)
            return TS_FAILED;
        return (encodes ? module->compress : module->expand)(codec, in, out);
    }
    if (codec->kind == TS_CODEC_SHUFFLE) {
        shuffle(in, out->data, (size_t)TS_MAX(codec->width, 1), encodes);
        out->size = in.size;
    } else if (encodes) {
        add_checksum(codec, in, out);
    } else {
        return remove_checksum(codec, in, out);
    }
    return TS_OK;
}

static ts_status apply(const ts_codec *codec, ts_bytes *bytes, size_t room, size_t most,
                       bool encodes) {
    for (;; room = TS_MIN(4 * room, most)) {
        ts_bytes out = {ts_buffer_new(room), room};
        ts_status status = out.data ? run(codec, *bytes, &out, encodes) : TS_FAILED;
        if (status == TS_OK && out.size != SIZE_MAX) {
            free(bytes->data);
            *bytes = out;
            return TS_OK;
        }
        free(out.data);
        if (status || room >= most)
            return status ? TS_FAILED
                          : ts_fail_as(TS_ERROR_TOO_LARGE, "it expands to more than it should");
    }
}

static size_t with_slack(size_t size) {
    return size + size / 16 + 1024;
}

// The most that a step makes of so many bytes.
static size_t encoded_bound(const ts_codec *codec, size_t size) {
    return with_slack(is_filter(codec) ? ts_filter_encoded_size(codec, size) : size);
}

ts_status ts_decode(const ts_codecs *codecs, ts_bytes *bytes, size_t expected) {
    size_t bounds[TS_COUNT(codecs->steps)] = {with_slack(expected)}; // of each step's result
    for (int i = 1; i < codecs->count; i++)
        bounds[i] = encoded_bound(&codecs->steps[i - 1], bounds[i - 1]);
    for (int i = codecs->count - 1; i >= 0; i--) {
        const ts_codec *codec = &codecs->steps[i];
        size_t most = expected ? bounds[i] : MOST_BYTES, room = bytes->size;
        if (is_filter(codec))
            room = TS_MIN(ts_filter_decoded_size(codec, bytes->size), most);
        else if (is_compressor(codec))
            room = expected ? most : with_slack(4 * bytes->size);
        TS_TRY(apply(codec, bytes, TS_MAX(room, 1), most, false));
    }
    return !expected || bytes->size == expected
               ? TS_OK
               : ts_fail("it has %zu bytes, and should have %zu", bytes->size, expected);
}

ts_status ts_encode(const ts_codecs *codecs, ts_bytes *bytes) {
    for (int i = 0; i < codecs->count; i++) {
        const ts_codec *codec = &codecs->steps[i];
        TS_TRY(apply(codec, bytes, encoded_bound(codec, bytes->size), 0, true));
    }
    return TS_OK;
}
