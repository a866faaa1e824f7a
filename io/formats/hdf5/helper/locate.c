// Telling tshell where elements lie, so that it can read and decode them itself, on all its
// threads.
#include <string.h>

#include "io/array/chunks.h"
#include "io/formats/hdf5/helper/h5.h"
#include "tensor/core/device.h"

enum { MANY_CHUNKS = 4, SMALL_CHUNK_BYTES = 2 << 20 };

// Versions of HDF5 differ in whether a chunk that was never written has no size or gives an error.
static ts_status locate_chunk(hid_t dataset, const hsize_t *origin, h5_extent *extent,
                              uint32_t *skipped) {
    if (h5_locate_chunk(dataset, origin, extent, skipped) >= 0 && extent->size > 0)
        return TS_OK;
    hsize_t size = 0;
    if (H5Dget_chunk_storage_size(dataset, origin, &size) < 0) {
        h5_fail();
        return strstr(ts_error_message(), "not allocated") ? TS_OK : TS_FAILED;
    }
    return size == 0 ? TS_OK : ts_fail("the file is damaged: a chunk's place is out of range");
}

static ts_status fill_table(hid_t dataset, const ts_slab *slab, h5_layout *layout,
                            const ts_tensor *table) {
    int64_t *row = TS_ELEMENTS(int64_t, table);
    for (int64_t number = 0; number < table->shape.dims[0]; number++, row += 3) {
        ts_shape place = {layout->block.rank};
        hsize_t origin[TS_MAX_RANK];
        ts_chunk_place(slab, &layout->block, number, place.dims);
        for (int i = 0; i < place.rank; i++)
            origin[i] = (hsize_t)place.dims[i] * (hsize_t)layout->block.dims[i];
        h5_extent extent = {layout->blob};
        uint32_t skipped = 0;
        if (locate_chunk(dataset, origin, &extent, &skipped))
            return ts_fail_within("chunk %s", ts_shape_format(&place).text);
        layout->blob = extent.blob;
        row[0] = extent.offset;
        row[1] = extent.size;
        row[2] = skipped;
        if (number % 4096 == 4095)
            h5_note_progress(0);
    }
    return TS_OK;
}

static bool read_pipeline(hid_t creation, h5_layout *layout) {
    unsigned options = 0;
    layout->codec_count = H5Pget_nfilters(creation);
    if (layout->codec_count < 0 || layout->codec_count > TS_COUNT(layout->codecs) ||
        H5Pget_chunk_opts(creation, &options) < 0 || options)
        return false;
    for (int i = 0; i < layout->codec_count; i++) {
        H5Z_filter_t filter =
            H5Pget_filter2(creation, (unsigned)i, NULL, &(size_t){0}, NULL, 0, NULL, NULL);
        if (!h5_codec_for(filter, &layout->codecs[i]))
            return false;
    }
    return true;
}

// A small part of its chunks is better read by the library. That keeps compressed ones for the next
// slice, and reads only a part of large plain ones. But it reads one chunk after another, which
// on a server is too slow.
static bool is_worthwhile(const h5_layout *layout, const ts_slab *slab, bool is_remote) {
    enum { LEAST_BYTES = 1 << 16, MOST_CHUNKS = 1 << 22 };
    if (ts_chunks_touched(slab, &layout->block) > MOST_CHUNKS) // their table would be large itself
        return false;
    double width = ts_dtype_size(layout->dtype);
    double wanted = width * (double)ts_shape_span(&slab->count, 0, slab->count.rank);
    double decoded = width * (double)ts_chunks_touched(slab, &layout->block) *
                     (double)ts_shape_span(&layout->block, 0, layout->block.rank);
    double touched = (double)ts_chunks_touched(slab, &layout->block);
    if (is_remote && touched >= MANY_CHUNKS &&
        (layout->codec_count > 0 || decoded / touched <= SMALL_CHUNK_BYTES))
        return true;
    return (layout->codec_count > 0 && decoded > H5_CACHE_BYTES) ||
           (wanted >= LEAST_BYTES && decoded < 2 * wanted);
}

static ts_status locate_chunks(const h5_file *file, hid_t dataset, hid_t creation,
                               const h5_type *type, const ts_slab *slab, h5_layout layout,
                               h5_result *result) {
    ts_entry entry = {0};
    h5_describe_storage(creation, &entry);
    layout.block = entry.chunks;
    if (layout.block.rank != slab->count.rank || !ts_channel_is_shape(&layout.block) ||
        ts_shape_span(&layout.block, 0, layout.block.rank) == 0 ||
        !read_pipeline(creation, &layout) || !is_worthwhile(&layout, slab, file->is_remote) ||
        (h5_is_filled(creation) && H5Pget_fill_value(creation, type->memory, layout.fill) < 0))
        return TS_OK;
    ts_shape shape = *TS_SHAPE(ts_chunks_touched(slab, &layout.block), 3);
    TS_TRY(h5_result_add(result, ts_tensor_new(&ts_cpu, TS_INT64, &shape)));
    h5_foresee_index(file->is_remote && shape.dims[0] >= MANY_CHUNKS);
    ts_status status = fill_table(dataset, slab, &layout, result->tensors[0]);
    h5_foresee_index(false);
    TS_TRY(status);
    layout.kind = H5_CHUNKED;
    result->layout = layout;
    return TS_OK;
}

static ts_status locate_run(const h5_file *file, hid_t dataset, hid_t creation, h5_layout layout,
                            h5_result *result) {
    h5_handles h = {0};
    haddr_t offset = H5Dget_offset(dataset);
    if (offset == HADDR_UNDEF || h5_is_elsewhere(file, dataset, creation) ||
        H5Dget_storage_size(dataset) == 0)
        return TS_OK;
    TS_TRY(h5_release(&h, h5_shape(h5_hold(&h, H5Dget_space(dataset)), &layout.block)));
    layout.kind = H5_CONTIGUOUS;
    layout.offset = (int64_t)offset;
    result->layout = layout;
    return TS_OK;
}

ts_status h5_locate(const h5_file *file, hid_t dataset, hid_t creation, const h5_type *type,
                    const ts_slab *slab, h5_result *result) {
    h5_handles h = {0};
    bool is_plain = ts_dtype_is_number(type->dtype) && type->dtype != TS_BOOL &&
                    type->inner.rank == 0 && slab->count.rank > 0 &&
                    slab->count.rank < TS_MAX_RANK &&
                    H5Tget_size(type->memory) == (size_t)ts_dtype_size(type->dtype) &&
                    H5Tequal(h5_hold(&h, H5Dget_type(dataset)), type->memory) > 0;
    h5_release(&h, TS_OK);
    h5_layout layout = {H5_SENT, type->dtype, file->blob};
    if (is_plain && H5Pget_layout(creation) == H5D_CONTIGUOUS)
        return locate_run(file, dataset, creation, layout, result);
    if (is_plain && H5Pget_layout(creation) == H5D_CHUNKED)
        return locate_chunks(file, dataset, creation, type, slab, layout, result);
    return TS_OK;
}
