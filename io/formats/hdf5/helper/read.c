// Reading elements.
#include <limits.h>
#include <string.h>

#include "base/heap.h"
#include "base/threads.h"
#include "io/formats/hdf5/helper/h5.h"
#include "tensor/core/device.h"
#include "tensor/core/text.h"

// A large read is sent in pieces of about this many elements, so that it is not in memory twice.
enum { PIECE_SIZE = 1 << 20 };

static size_t unpadded_length(const char *bytes, size_t width, H5T_str_t padding) {
    if (padding == H5T_STR_NULLTERM)
        return strnlen(bytes, width);
    while (width && (!bytes[width - 1] || (padding == H5T_STR_SPACEPAD && bytes[width - 1] == ' ')))
        width--;
    return width;
}

static ts_status set_fixed_strings(const ts_tensor *x, const h5_type *type, const char *bytes) {
    H5T_str_t padding = H5Tget_strpad(type->element);
    for (int64_t i = 0; i < x->size; i++, bytes += type->text_width)
        TS_TRY(ts_text_set(x, i, bytes, unpadded_length(bytes, type->text_width, padding)));
    return TS_OK;
}

// Frees the strings, also after a failure.
static ts_status set_variable_strings(const ts_tensor *x, char **strings, ts_status status) {
    for (int64_t i = 0; i < x->size; i++) {
        if (strings[i] && status == TS_OK)
            status = ts_text_set(x, i, strings[i], strlen(strings[i]));
        H5free_memory(strings[i]);
    }
    return status;
}

// A reference to nothing gives an empty string.
static ts_status set_paths(const ts_tensor *x, const hobj_ref_t *references, hid_t near) {
    char path[PATH_MAX];
    for (int64_t i = 0; i < x->size; i++) {
        h5_note_progress(0);
        if (references[i] && H5Rget_name(near, H5R_OBJECT, &references[i], path, sizeof path) > 0)
            TS_TRY(ts_text_set(x, i, path, strlen(path)));
    }
    return TS_OK;
}

ts_status h5_read_elements(const ts_tensor *x, const h5_type *type, h5_read_fn read, void *context,
                           hid_t near) {
    if (x->size == 0)
        return TS_OK;
    if (x->dtype != TS_STRING) {
        TS_TRY(h5_check(read(context, type->memory, x->data)));
        for (int64_t i = 0; x->dtype == TS_BOOL && i < x->size; i++)
            x->data[i] = (char)(x->data[i] != 0);
        return TS_OK;
    }
    void *buffer =
        ts_heap_zeros((size_t)x->size, type->text_width ? type->text_width : sizeof(char *));
    if (!buffer)
        return TS_FAILED;
    ts_status status = h5_check(read(context, type->memory, buffer));
    if (type->refers)
        status = status ? TS_FAILED : set_paths(x, buffer, near);
    else if (!type->text_width)
        status = set_variable_strings(x, buffer, status);
    else if (status == TS_OK)
        status = set_fixed_strings(x, type, buffer);
    free(buffer);
    return status;
}

typedef struct {
    hid_t dataset, memory_space, file_space;
} selection;

static herr_t read_selection(void *context, hid_t memory_type, void *buffer) {
    const selection *s = context;
    return H5Dread(s->dataset, memory_type, s->memory_space, s->file_space, H5P_DEFAULT, buffer);
}

static ts_status select_slab(hid_t space, const ts_slab *slab) {
    hsize_t start[TS_MAX_RANK], step[TS_MAX_RANK], count[TS_MAX_RANK];
    for (int i = 0; i < slab->count.rank; i++) {
        start[i] = (hsize_t)slab->start[i];
        step[i] = (hsize_t)slab->step[i];
        count[i] = (hsize_t)slab->count.dims[i];
    }
    return slab->count.rank
               ? h5_check(H5Sselect_hyperslab(space, H5S_SELECT_SET, start, step, count, NULL))
               : TS_OK;
}

static ts_status selection_init(h5_handles *h, selection *s, hid_t dataset, const ts_slab *slab) {
    *s = (selection){dataset, h5_hold(h, h5_space(&slab->count))};
    s->file_space = h5_hold(h, H5Dget_space(dataset));
    if (s->memory_space < 0 || s->file_space < 0)
        return TS_FAILED;
    return H5Sget_simple_extent_ndims(s->file_space) == slab->count.rank
               ? select_slab(s->file_space, slab)
               : ts_fail("it has another number of axes");
}

bool h5_is_filled(hid_t creation) {
    H5D_fill_value_t value = H5D_FILL_VALUE_UNDEFINED;
    H5D_fill_time_t time = H5D_FILL_TIME_NEVER;
    H5Pfill_value_defined(creation, &value);
    H5Pget_fill_time(creation, &time);
    return value != H5D_FILL_VALUE_UNDEFINED && time != H5D_FILL_TIME_NEVER;
}

static ts_status read_piece(hid_t dataset, const h5_type *type, const ts_slab *slab,
                            const ts_tensor *x) {
    h5_handles h = {0};
    selection s;
    return h5_release(&h, selection_init(&h, &s, dataset, slab)
                              ? TS_FAILED
                              : h5_read_elements(x, type, read_selection, &s, dataset));
}

static ts_tensor *join_rows(const hvl_t *rows, const ts_tensor *lengths, ts_dtype dtype) {
    int64_t total = 0;
    for (int64_t i = 0; i < lengths->size; i++)
        total += TS_ELEMENTS(int64_t, lengths)[i] = (int64_t)rows[i].len;
    ts_tensor *x = ts_tensor_new(&ts_cpu, dtype, TS_SHAPE(total));
    for (int64_t i = 0, at = 0; x && i < lengths->size; at += (int64_t)rows[i++].len)
        if (rows[i].len)
            memcpy(x->data + at * ts_dtype_size(dtype), rows[i].p,
                   rows[i].len * (size_t)ts_dtype_size(dtype));
    return x;
}

static ts_tensor *read_rows(h5_handles *h, hid_t dataset, const h5_type *type, const ts_slab *slab,
                            ts_tensor **lengths) {
    selection s;
    if (selection_init(h, &s, dataset, slab) ||
        ts_tensor_replace(lengths, ts_tensor_new(&ts_cpu, TS_INT64, &slab->count)))
        return NULL;
    hvl_t *rows = ts_heap_zeros((size_t)(*lengths)->size, sizeof *rows);
    ts_tensor *x = rows && h5_check(read_selection(&s, type->memory, rows)) == TS_OK
                       ? join_rows(rows, *lengths, type->dtype)
                       : NULL;
    for (int64_t i = 0; rows && i < (*lengths)->size; i++)
        H5free_memory(rows[i].p);
    free(rows);
    return x;
}

// How many entries of the first axis go in one piece: whole chunks, so that few are decoded twice.
static int64_t rows_at_once(hid_t creation, const ts_shape *shape) {
    hsize_t chunk[H5S_MAX_RANK] = {1};
    if (H5Pget_layout(creation) == H5D_CHUNKED)
        H5Pget_chunk(creation, H5S_MAX_RANK, chunk);
    int64_t unit = TS_MAX((int64_t)chunk[0], 1),
            row = TS_MAX(ts_shape_span(shape, 1, shape->rank), 1);
    return ts_divide_up(ts_divide_up(PIECE_SIZE, row), unit) * unit;
}

static ts_status send_piece(hid_t dataset, hid_t creation, const h5_type *type,
                            const ts_slab *piece, const ts_shape *whole) {
    ts_shape shape = *whole;
    if (piece->count.rank > 0)
        shape.dims[0] = piece->count.dims[0];
    ts_tensor *x = ts_tensor_new(&ts_cpu, type->dtype, &shape);
    if (!x)
        return TS_FAILED;
    // Converting takes a small part of the time that a compressor would.
    h5_note_progress((double)ts_tensor_bytes(x) / 16);
    if (x->size && x->dtype != TS_STRING && !h5_is_filled(creation))
        memset(x->data, 0, ts_tensor_bytes(x));
    ts_status status = read_piece(dataset, type, piece, x);
    if (status == TS_OK) {
        ts_channel_send(&h5_parent, &(h5_message){H5_PIECE}, sizeof(h5_message));
        ts_channel_send(&h5_parent, whole, sizeof *whole);
        ts_channel_send_tensor(&h5_parent, x);
    }
    ts_tensor_release(x);
    return h5_parent.state == TS_CHANNEL_SOUND ? status : TS_FAILED;
}

static ts_status send_in_pieces(hid_t dataset, hid_t creation, const h5_type *type,
                                const ts_slab *slab) {
    ts_shape whole = slab->count;
    TS_TRY(ts_shape_extend(&whole, &type->inner, 0, type->inner.rank));
    TS_TRY(ts_shape_size(&whole, &(int64_t){0}));
    if (slab->count.rank == 0)
        return send_piece(dataset, creation, type, slab, &whole);
    int64_t rows = rows_at_once(creation, &whole);
    for (int64_t first = 0; first < whole.dims[0]; first += rows) {
        ts_slab piece = *slab;
        piece.start[0] += first * slab->step[0];
        piece.count.dims[0] = TS_MIN(rows, whole.dims[0] - first);
        TS_TRY(send_piece(dataset, creation, type, &piece, &whole));
    }
    return TS_OK;
}

static ts_status add_rows(h5_handles *h, hid_t dataset, const h5_type *type, const ts_slab *slab,
                          h5_result *result) {
    ts_tensor *lengths = NULL;
    if (h5_result_add(result, read_rows(h, dataset, type, slab, &lengths)) == TS_OK)
        return h5_result_add(result, lengths);
    ts_tensor_release(lengths);
    return TS_FAILED;
}

ts_status h5_read_slab(const h5_file *file, hid_t dataset, const ts_h5_request *request,
                       h5_result *result) {
    const ts_slab *slab = &request->slab;
    h5_handles h = {0};
    h5_type type;
    if (h5_type_for_reading(&h, h5_hold(&h, H5Dget_type(dataset)), request->field, &type))
        return h5_release(&h, TS_FAILED);
    if (type.dtype == TS_NO_DTYPE)
        return h5_release(&h, ts_fail("cannot read %s", type.note));
    hid_t creation = h5_hold(&h, H5Dget_create_plist(dataset));
    h5_note_chunks(dataset, creation);
    if (type.form == TS_RAGGED)
        return h5_release(&h, add_rows(&h, dataset, &type, slab, result));
    if (type.text_width == 1)
        type.dtype = TS_UINT8;
    ts_status status = h5_locate(file, dataset, creation, &type, slab, result);
    if (status == TS_OK && result->layout.kind == H5_SENT) {
        status = send_in_pieces(dataset, creation, &type, slab);
        if (status)
            h5_require_filters(dataset); // which knows a better reason, if it fails
    }
    return h5_release(&h, status);
}
