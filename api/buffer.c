// Copies between tensors and the caller's buffers.
#include <string.h>

#include "api/array.h"
#include "io/formats/onnx/collection.h"
#include "io/formats/onnx/proto.h"
#include "tensor/core/text.h"
#include "tensor/ops/copy.h"

_Static_assert(TSHELL_MAX_RANK == TS_MAX_RANK && (int)TSHELL_ERROR == (int)TS_FAILED,
               "they must agree");

void ts_api_set_type(tshell_tensor *t, ts_dtype dtype, const ts_shape *shape) {
    t->dtype = ts_onnx_dtype_number(dtype);
    t->rank = shape->rank;
    memcpy(t->shape, shape->dims, sizeof t->shape);
}

ts_status ts_api_buffer_type(const tshell_tensor *t, ts_dtype *dtype, ts_shape *shape) {
    TS_TRY(ts_api_require(t, "the buffer"));
    if (t->rank < 0 || t->rank > TS_MAX_RANK)
        return ts_fail("its rank is %d", t->rank);
    *shape = (ts_shape){t->rank};
    memcpy(shape->dims, t->shape, sizeof *shape->dims * (size_t)t->rank);
    int64_t size;
    TS_TRY(ts_onnx_dtype(t->dtype, dtype));
    TS_TRY(ts_shape_size(shape, &size));
    if (size > 0)
        TS_TRY(ts_api_require(t->data, "its data"));
    if (t->bytes < (size_t)size * (size_t)ts_dtype_size(*dtype))
        return ts_fail("it has %zu bytes, too few for %s %s", t->bytes, ts_dtype_name(*dtype),
                       ts_shape_format(shape).text);
    return TS_OK;
}

static ts_status read_strings(const ts_tensor *x, const char *const *strings) {
    for (int64_t i = 0; i < x->size; i++) {
        TS_TRY(ts_api_require(strings[i], "a string"));
        TS_TRY(ts_text_set(x, i, strings[i], strlen(strings[i])));
    }
    return TS_OK;
}

ts_tensor *ts_api_read_buffer(const tshell_tensor *t) {
    ts_shape shape;
    ts_dtype dtype;
    if (ts_api_buffer_type(t, &dtype, &shape))
        return NULL;
    if (dtype == TS_STRING) {
        ts_tensor *x = ts_tensor_new(ts_host(), dtype, &shape);
        return x ? ts_tensor_checked(x, read_strings(x, t->data)) : NULL;
    }
    ts_tensor *x = ts_tensor_from(dtype, &shape, t->data);
    for (int64_t i = 0; x && dtype == TS_BOOL && i < x->size; i++)
        x->data[i] = (char)(x->data[i] != 0);
    return x;
}

// Writes those that fit, and gives the bytes that all of them need.
static size_t write_strings(char *to, size_t room, const ts_tensor *x) {
    size_t bytes = 0;
    for (int64_t i = 0; i < x->size; i++) {
        size_t length = ts_text_length(ts_text_at(x, i)) + 1;
        if (to && bytes + length <= room)
            memcpy(to + bytes, ts_text_bytes(ts_text_at(x, i)), length);
        bytes += length;
    }
    return bytes;
}

int ts_api_write_buffer(tshell_tensor *t, const ts_tensor *x, const char *output) {
    if (ts_collection_in(x))
        return ts_fail("output '%s' is %s, which a buffer cannot hold", output,
                       ts_value_describe(x).text);
    ts_tensor *dense = ts_to_device(x, ts_host());
    TS_TRY(ts_tensor_replace(&dense, ts_contiguous(dense)));
    size_t room = t->data ? t->bytes : 0;
    ts_api_set_type(t, x->dtype, &x->shape);
    if (x->dtype == TS_STRING) {
        t->bytes = write_strings(t->data, room, dense);
    } else {
        t->bytes = ts_tensor_bytes(dense);
        if (t->data && t->bytes <= room)
            memmove(t->data, dense->data, t->bytes);
    }
    ts_tensor_release(dense);
    if (t->bytes <= room)
        return TSHELL_OK;
    if (output)
        ts_error_set("output '%s' needs %zu bytes, and has room for %zu", output, t->bytes, room);
    else
        ts_error_set("the array needs %zu bytes, and has room for %zu", t->bytes, room);
    return TSHELL_TOO_SMALL;
}
