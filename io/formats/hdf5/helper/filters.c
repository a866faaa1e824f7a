// The filters that HDF5 lacks, and what a dataset's filters are.
#include <stdio.h>
#include <string.h>

#include "base/heap.h"
#include "io/formats/hdf5/helper/h5.h"

enum { LZF = 32000, BLOSC = 32001, ZSTD = 32015 };

bool h5_codec_for(H5Z_filter_t filter, ts_codec_kind *kind) {
    static const struct {
        H5Z_filter_t filter;
        ts_codec_kind kind;
    } known[] = {{H5Z_FILTER_SHUFFLE, TS_CODEC_SHUFFLE},
                 {H5Z_FILTER_DEFLATE, TS_CODEC_ZLIB},
                 {LZF, TS_CODEC_LZF},
                 {BLOSC, TS_CODEC_BLOSC},
                 {ZSTD, TS_CODEC_ZSTD}};
    for (int i = 0; i < TS_COUNT(known); i++)
        if (known[i].filter == filter) {
            *kind = known[i].kind;
            return true;
        }
    return false;
}

// The settings that a file keeps for a filter, of which the last ones may be left out.
typedef struct {
    size_t count;
    const unsigned *values;
} settings;

static int setting(settings given, size_t place, int otherwise) {
    return place < given.count ? (int)given.values[place] : otherwise;
}

static ts_codec codec_with(H5Z_filter_t filter, settings given) {
    enum { BLOSC_WIDTH = 2, BLOSC_LEVEL = 4, BLOSC_SHUFFLE, BLOSC_COMPRESSOR };
    static const char *const compressors[] = {"blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"};
    if (filter == LZF)
        return (ts_codec){TS_CODEC_LZF};
    if (filter == ZSTD)
        return (ts_codec){TS_CODEC_ZSTD, setting(given, 0, 3)};
    unsigned compressor = (unsigned)setting(given, BLOSC_COMPRESSOR, 0);
    return (ts_codec){TS_CODEC_BLOSC, setting(given, BLOSC_LEVEL, 5),
                      setting(given, BLOSC_WIDTH, 1), setting(given, BLOSC_SHUFFLE, 1),
                      compressors[compressor < TS_COUNT(compressors) ? compressor : 0]};
}

static size_t run_filter(ts_codec codec, bool decodes, size_t size, size_t *room, void **buffer) {
    ts_codecs codecs = {1, {codec}};
    ts_bytes bytes = {ts_heap_text(*buffer, size), size};
    bool done = bytes.data &&
                (decodes ? ts_decode(&codecs, &bytes, 0) : ts_encode(&codecs, &bytes)) == TS_OK;
    void *result = done ? H5allocate_memory(bytes.size, false) : NULL;
    if (result) {
        H5free_memory(*buffer);
        *room = bytes.size;
        *buffer = memcpy(result, bytes.data, bytes.size);
    } else {
        h5_pass_on();
    }
    free(bytes.data);
    return result ? bytes.size : 0;
}

#define FILTER(name)                                                                               \
    static size_t filter_##name(unsigned flags, size_t count, const unsigned *values, size_t size, \
                                size_t *room, void **buffer) {                                     \
        ts_codec codec = codec_with(name, (settings){count, values});                              \
        return run_filter(codec, (flags & H5Z_FLAG_REVERSE) != 0, size, room, buffer);             \
    }
FILTER(LZF)
FILTER(BLOSC)
FILTER(ZSTD)

void h5_register_filters(void) {
    static const H5Z_class2_t classes[] = {
        {H5Z_CLASS_T_VERS, LZF, 1, 1, "lzf", .filter = filter_LZF},
        {H5Z_CLASS_T_VERS, BLOSC, 1, 1, "blosc", .filter = filter_BLOSC},
        {H5Z_CLASS_T_VERS, ZSTD, 1, 1, "zstd", .filter = filter_ZSTD}};
    for (int i = 0; i < TS_COUNT(classes); i++)
        H5Zregister(&classes[i]);
}

void h5_note_chunks(hid_t dataset, hid_t creation) {
    hsize_t chunk[H5S_MAX_RANK];
    if (H5Pget_nfilters(creation) < 1 || H5Pget_layout(creation) != H5D_CHUNKED)
        return;
    hid_t type = H5Dget_type(dataset);
    double bytes = (double)H5Tget_size(type);
    H5Tclose(type);
    for (int i = 0, rank = H5Pget_chunk(creation, H5S_MAX_RANK, chunk); i < rank; i++)
        bytes *= (double)chunk[i];
    h5_note_progress(bytes);
}

void h5_describe_storage(hid_t creation, ts_entry *entry) {
    hsize_t chunks[H5S_MAX_RANK];
    int rank =
        H5Pget_layout(creation) == H5D_CHUNKED ? H5Pget_chunk(creation, H5S_MAX_RANK, chunks) : 0;
    for (; entry->chunks.rank < TS_MIN(rank, TS_MAX_RANK); entry->chunks.rank++)
        entry->chunks.dims[entry->chunks.rank] = (int64_t)chunks[entry->chunks.rank];
    for (int i = 0; i < H5Pget_nfilters(creation); i++) {
        unsigned level = 0;
        ts_codec_kind kind;
        H5Z_filter_t filter =
            H5Pget_filter2(creation, (unsigned)i, NULL, &(size_t){1}, &level, 0, NULL, NULL);
        entry->shuffled |= filter == H5Z_FILTER_SHUFFLE;
        entry->level = filter == H5Z_FILTER_DEFLATE ? (int)level : entry->level;
        if (filter == H5Z_FILTER_SHUFFLE || filter == H5Z_FILTER_FLETCHER32)
            continue;
        if (h5_codec_for(filter, &kind))
            snprintf(entry->compression, sizeof entry->compression, "%s", ts_codec_names[kind]);
        else
            snprintf(entry->compression, sizeof entry->compression, "filter %d", filter);
    }
}
