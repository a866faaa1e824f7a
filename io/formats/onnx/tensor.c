// The elements of a TensorProto.
#include <string.h>

#include "io/formats/onnx/proto.h"
#include "io/store/file.h"
#include "io/store/mapping.h"
#include "tensor/core/narrow.h"
#include "tensor/core/text.h"
#include "tensor/ops/create.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/matmul.h"
#include "tensor/ops/view.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "weights are mapped as they are stored");

enum {
    FLOAT_DATA = 4,
    INT32_DATA = 5,
    STRING_DATA = 6,
    INT64_DATA = 7,
    RAW_DATA = 9,
    DOUBLE_DATA = 10,
    UINT64_DATA = 11,
    DATA_LOCATION = 14
};

// By their numbers, from 1.
static const ts_dtype dtypes[] = {TS_FLOAT32,       TS_UINT8,
                                  TS_INT8,          TS_UINT16,
                                  TS_INT16,         TS_INT32,
                                  TS_INT64,         TS_STRING,
                                  TS_BOOL,          TS_FLOAT16,
                                  TS_FLOAT64,       TS_UINT32,
                                  TS_UINT64,        TS_COMPLEX64,
                                  TS_COMPLEX128,    TS_BFLOAT16,
                                  TS_FLOAT8_E4M3FN, TS_FLOAT8_E4M3FNUZ,
                                  TS_FLOAT8_E5M2,   TS_FLOAT8_E5M2FNUZ,
                                  TS_UINT4,         TS_INT4,
                                  TS_FLOAT4_E2M1FN, TS_FLOAT8_E8M0FNU,
                                  TS_UINT2,         TS_INT2,
                                  TS_FLOAT6_E2M3FN, TS_FLOAT6_E3M2FN};

int ts_onnx_dtype_number(ts_dtype dtype) {
    for (int i = 0; i < TS_COUNT(dtypes); i++)
        if (dtypes[i] == dtype)
            return i + 1;
    return 0;
}

ts_status ts_onnx_dtype(int64_t number, ts_dtype *dtype) {
    if (number < 1 || number > TS_COUNT(dtypes))
        return ts_fail("ONNX element type %" PRId64 " is unknown", number);
    *dtype = dtypes[number - 1];
    return TS_OK;
}

static int packed_bits(ts_dtype dtype) {
    return ts_dtype_kind(dtype) == TS_KIND_NARROW ? ts_narrow_bits(dtype) : 8;
}

size_t ts_onnx_stored_bytes(const ts_onnx_tensor *t) {
    size_t size = (size_t)ts_shape_span(&t->shape, 0, t->shape.rank),
           bits = (size_t)packed_bits(t->dtype);
    return (size / 8 * bits + (size % 8 * bits + 7) / 8) * (size_t)ts_dtype_size(t->dtype);
}

static void *fail_count(const ts_onnx_tensor *t, size_t found, size_t needed, const char *unit) {
    return ts_fail_null("it holds %zu %s, and %s %s needs %zu", found, unit,
                        ts_dtype_name(t->dtype), ts_shape_format(&t->shape).text, needed);
}

// The stored bytes are at the start of `x`. Going backwards, none is overwritten before it is read.
static ts_tensor *unpack(ts_tensor *x, int bits) {
    uint8_t *bytes = (uint8_t *)x->data;
    for (int64_t i = x->size - 1; bits < 8 && i >= 0; i--) {
        int pair = bytes[i * bits / 8] | bytes[(i * bits + bits - 1) / 8] << 8;
        bytes[i] = (uint8_t)(pair >> (i * bits % 8) & ((1 << bits) - 1));
    }
    for (int64_t i = 0; x->dtype == TS_BOOL && i < x->size; i++)
        bytes[i] = bytes[i] != 0;
    return x;
}

static ts_tensor *from_bytes(const ts_onnx_tensor *t, ts_storage *file, ts_wire bytes) {
    enum { STRETCH = 4 << 20 };
    if (ts_wire_size(bytes) != ts_onnx_stored_bytes(t))
        return fail_count(t, ts_wire_size(bytes), ts_onnx_stored_bytes(t), "bytes");
    size_t offset = (size_t)((const char *)bytes.at - file->base);
    if (offset % (size_t)ts_dtype_size(t->dtype) == 0 && packed_bits(t->dtype) == 8 &&
        t->dtype != TS_BOOL)
        return ts_tensor_over(file, offset, t->dtype, &t->shape);
    ts_tensor *x = ts_tensor_new(&ts_cpu, t->dtype, &t->shape);
    for (size_t done = 0; x && done < ts_wire_size(bytes); done += STRETCH) {
        size_t length = TS_MIN((size_t)STRETCH, ts_wire_size(bytes) - done);
        memcpy(x->data + done, bytes.at + done, length);
        ts_file_forget(file, bytes.at + done, length);
    }
    return x ? unpack(x, packed_bits(t->dtype)) : NULL;
}

static ts_wire_numbers numbers_of(const ts_onnx_tensor *t) {
    ts_dtype part = ts_dtype_real(t->dtype);
    if (part == TS_FLOAT32 || part == TS_FLOAT64)
        return part == TS_FLOAT32 ? (ts_wire_numbers){t->message, FLOAT_DATA, TS_WIRE_FIXED32}
                                  : (ts_wire_numbers){t->message, DOUBLE_DATA, TS_WIRE_FIXED64};
    bool is_unsigned = part == TS_UINT32 || part == TS_UINT64;
    return (ts_wire_numbers){t->message,
                             part == TS_INT64 ? INT64_DATA
                             : is_unsigned    ? UINT64_DATA
                                              : INT32_DATA,
                             TS_WIRE_VARINT};
}

// Each number holds the bits of one element, of one part of it, or of one packed byte.
static ts_tensor *from_numbers(const ts_onnx_tensor *t, ts_storage *file) {
    ts_wire_numbers numbers = numbers_of(t);
    ts_field packed = ts_wire_find(t->message, numbers.number);
    if (numbers.type != TS_WIRE_VARINT && packed.type == TS_WIRE_BYTES &&
        ts_wire_count(t->message, numbers.number) == 1)
        return from_bytes(t, file, packed.bytes);
    size_t width = (size_t)ts_dtype_size(ts_dtype_real(t->dtype)), found = 0;
    uint64_t value;
    for (ts_wire_numbers counter = numbers; ts_wire_next_number(&counter, &value);)
        found++;
    bool packs = 8 % packed_bits(t->dtype) == 0;
    size_t needed = packs ? ts_onnx_stored_bytes(t) / width
                          : (size_t)ts_shape_span(&t->shape, 0, t->shape.rank);
    if (found != needed)
        return fail_count(t, found, needed, "numbers");
    ts_tensor *x = ts_tensor_new(&ts_cpu, t->dtype, &t->shape);
    for (size_t i = 0; x && ts_wire_next_number(&numbers, &value); i++)
        memcpy(x->data + i * width, &value, width);
    return x ? unpack(x, packs ? packed_bits(t->dtype) : 8) : NULL;
}

static ts_tensor *from_strings(const ts_onnx_tensor *t) {
    ts_wire message = t->message;
    int64_t found = ts_wire_count(message, STRING_DATA),
            needed = ts_shape_span(&t->shape, 0, t->shape.rank), i = 0;
    ts_tensor *x = found == needed ? ts_tensor_new(&ts_cpu, TS_STRING, &t->shape)
                                   : fail_count(t, (size_t)found, (size_t)needed, "strings");
    for (ts_field field; x && ts_wire_next(&message, &field);)
        if (field.number == STRING_DATA)
            x = ts_tensor_checked(
                x, ts_text_set(x, i++, (const char *)field.bytes.at, ts_wire_size(field.bytes)));
    return x;
}

static ts_tensor *load(ts_onnx_model *model, const ts_onnx_tensor *t);

// The indices are flat positions, or rows of coordinates.
static ts_tensor *from_sparse(ts_onnx_model *model, const ts_onnx_tensor *sparse) {
    ts_temps t = {0};
    ts_tensor *values = ts_temp(&t, load(model, &sparse->parts[0])),
              *at = ts_temp(&t, load(model, &sparse->parts[1]));
    ts_tensor *dense = values && at ? ts_zeros(&ts_cpu, sparse->dtype, &sparse->shape) : NULL;
    if (dense && at->shape.rank == 2)
        at = ts_temp(&t,
                     ts_matmul(at, ts_temp(&t, ts_tensor_from(TS_INT64, TS_SHAPE(dense->shape.rank),
                                                              dense->strides))));
    if (dense)
        dense = ts_tensor_checked(
            dense, ts_put_along_axis(ts_temp(&t, ts_flatten(dense)), at, values, 0, TS_OVERWRITE));
    return ts_temps_end(&t, dense);
}

static ts_tensor *load(ts_onnx_model *model, const ts_onnx_tensor *t) {
    if (t->parts)
        return from_sparse(model, t);
    if (t->dtype == TS_STRING)
        return from_strings(t);
    if (ts_onnx_stored_bytes(t) == 0)
        return ts_tensor_new(&ts_cpu, t->dtype, &t->shape);
    ts_wire bytes = ts_wire_find(t->message, RAW_DATA).bytes;
    if (ts_wire_find(t->message, DATA_LOCATION).value == 0)
        return ts_wire_size(bytes) ? from_bytes(t, model->file, bytes)
                                   : from_numbers(t, model->file);
    ts_storage *file = ts_onnx_external_data(model, t, ts_onnx_stored_bytes(t), &bytes);
    return file ? from_bytes(t, file, bytes) : NULL;
}

ts_tensor *ts_onnx_load(ts_onnx_model *model, const ts_onnx_tensor *tensor) {
    ts_tensor *x = load(model, tensor);
    if (!x) {
        ts_error_prefix("%s '%s'", model->graph.nodes ? "weight" : "tensor", tensor->name);
        return NULL;
    }
    x->storage->read_only = true;
    return x;
}
