#include "io/codec.h"

#include <pthread.h>
#include <string.h>

#include "tensor/heap.h"
#include "tensor/module.h"

const char *const ts_codec_names[] = {"shuffle", "crc32c", "zlib", "gzip", "zstd",
                                      "blosc",   "lzf",    "lz4",  NULL};

// A chunk of unknown size may expand to this much.
#define MOST_BYTES ((size_t)1 << 31)

static const ts_compressors *compressors(void) {
    static ts_module module = {
        .name = "codecs",
        .package = "libdeflate-dev, libzstd-dev, libblosc-dev, liblzf-dev and liblz4-dev"};
    return ts_module_load(&module);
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

static uint32_t crc_table[256];

static void fill_crc_table(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        crc_table[byte] = byte;
        for (int bit = 0; bit < 8; bit++)
            crc_table[byte] = crc_table[byte] >> 1 ^ (crc_table[byte] & 1 ? 0x82f63b78 : 0);
    }
}

static uint32_t crc32c(const char *bytes, size_t size) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_crc_table);
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++)
        crc = crc >> 8 ^ crc_table[(crc ^ (uint8_t)bytes[i]) & 0xff];
    return ~crc;
}

static ts_status run(const ts_codec *codec, ts_bytes in, ts_bytes *out, bool encodes) {
    if (codec->kind == TS_CODEC_SHUFFLE) {
        shuffle(in, out->data, (size_t)TS_MAX(codec->width, 1), encodes);
        out->size = in.size;
    } else if (codec->kind == TS_CODEC_CRC32C) {
        size_t size = encodes ? in.size : in.size - TS_MIN(in.size, 4);
        uint32_t crc = crc32c(memcpy(out->data, in.data, size), size);
        if (!encodes && (in.size < 4 || memcmp(&crc, in.data + size, 4) != 0))
            return ts_fail("its checksum is wrong");
        memcpy(out->data + size, &crc, 4);
        out->size = encodes ? size + 4 : size;
    } else {
        const ts_compressors *module = compressors();
        return module ? (encodes ? module->compress : module->expand)(codec, in, out) : TS_FAILED;
    }
    return TS_OK;
}

static ts_status apply(const ts_codec *codec, ts_bytes *bytes, size_t room, size_t most,
                       bool encodes) {
    for (;; room = TS_MIN(4 * room, most)) {
        ts_bytes out = {ts_heap_alloc(room, 1), room};
        ts_status status = out.data ? run(codec, *bytes, &out, encodes) : TS_FAILED;
        if (status == TS_OK && out.size != SIZE_MAX) {
            free(bytes->data);
            *bytes = out;
            return TS_OK;
        }
        free(out.data);
        if (status || room >= most)
            return status ? TS_FAILED : ts_fail("it expands to more than it should");
    }
}

static size_t with_slack(size_t size) {
    return size + size / 16 + 1024;
}

ts_status ts_decode(const ts_codecs *codecs, ts_bytes *bytes, size_t expected) {
    for (int i = codecs->count - 1; i >= 0; i--) {
        const ts_codec *codec = &codecs->steps[i];
        size_t room = with_slack(codec->kind <= TS_CODEC_CRC32C ? bytes->size
                                 : expected                     ? expected
                                                                : 4 * bytes->size);
        TS_TRY(apply(codec, bytes, room, expected ? room : MOST_BYTES, false));
    }
    return !expected || bytes->size == expected
               ? TS_OK
               : ts_fail("it has %zu bytes, and should have %zu", bytes->size, expected);
}

ts_status ts_encode(const ts_codecs *codecs, ts_bytes *bytes) {
    for (int i = 0; i < codecs->count; i++)
        TS_TRY(apply(&codecs->steps[i], bytes, with_slack(bytes->size), 0, true));
    return TS_OK;
}
