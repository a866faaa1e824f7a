// Files that hold one value: a TensorProto, a SequenceProto, a MapProto or an OptionalProto.
#include <string.h>

#include "io/formats/onnx/collection.h"
#include "io/formats/onnx/proto.h"
#include "io/store/file.h"
#include "tensor/core/text.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/join.h"
#include "tensor/ops/view.h"

// Sequences and optionals have a field for each kind of element.
static uint32_t field_for(const ts_onnx_port *element) {
    static const uint32_t fields[] = {
        [TS_PORT_TENSOR] = 3, [TS_PORT_SEQUENCE] = 5, [TS_PORT_MAP] = 6, [TS_PORT_OPTIONAL] = 7};
    return fields[element->kind];
}

static ts_tensor *read_value(ts_onnx_model *file, ts_wire message, const ts_onnx_port *port);

static ts_tensor *read_sequence(ts_onnx_model *file, ts_wire message, const ts_onnx_port *element) {
    ts_tensor *sequence =
        ts_collection_new(TS_SEQUENCE, ts_wire_count(message, field_for(element)));
    int count = 0;
    for (ts_field field; sequence && ts_wire_next(&message, &field);)
        if (field.number == field_for(element))
            ts_collection_set(&sequence, count++, read_value(file, field.bytes, element));
    return sequence;
}

static ts_tensor *read_keys(ts_wire message, ts_dtype dtype, int count) {
    enum { KEYS = 3, STRING_KEYS = 4 };
    ts_tensor *keys =
        ts_tensor_new(&ts_cpu, dtype == TS_STRING ? dtype : TS_INT64, TS_SHAPE(count));
    ts_wire_numbers numbers = {message, KEYS, TS_WIRE_VARINT};
    int found = 0;
    for (uint64_t key; keys && dtype != TS_STRING && ts_wire_next_number(&numbers, &key); found++)
        if (found < count)
            TS_ELEMENTS(uint64_t, keys)[found] = key;
    for (ts_field key; keys && dtype == TS_STRING && ts_wire_next(&message, &key);)
        if (key.number == STRING_KEYS && found++ < count)
            keys = ts_tensor_checked(keys, ts_text_set(keys, found - 1, (const char *)key.bytes.at,
                                                       ts_wire_size(key.bytes)));
    return !keys || found == count
               ? keys
               : ts_tensor_checked(keys, ts_fail("it has %d keys for %d values", found, count));
}

static ts_tensor *read_map(ts_onnx_model *file, ts_wire message, const ts_onnx_port *port) {
    enum { VALUES = 5 };
    if (port->element->kind != TS_PORT_TENSOR)
        return ts_fail_null("the values of a map must be numbers or strings");
    ts_temps t = {0};
    ts_collection *values = ts_collection_in(
        ts_temp(&t, read_sequence(file, ts_wire_find(message, VALUES).bytes, port->element)));
    for (int i = 0; values && i < values->count; i++)
        if (ts_tensor_replace(&values->items[i], ts_reshape(values->items[i], TS_SHAPE(1))))
            values = NULL;
    if (!values)
        return ts_temps_end(&t, NULL);
    const ts_tensor *parts[] = {
        ts_temp(&t, read_keys(message, port->dtype, values->count)),
        ts_temp(&t, values->count
                        ? ts_concat((const ts_tensor *const *)values->items, values->count, 0)
                        : ts_tensor_new(&ts_cpu, TS_FLOAT32, TS_SHAPE(0)))};
    return ts_temps_end(&t, ts_collection_from(TS_MAP, parts, 2));
}

static ts_tensor *read_value(ts_onnx_model *file, ts_wire message, const ts_onnx_port *port) {
    if (ts_onnx_require_well_formed(message, "a value"))
        return NULL;
    if (port && port->kind == TS_PORT_SEQUENCE)
        return read_sequence(file, message, port->element);
    if (port && port->kind == TS_PORT_MAP)
        return read_map(file, message, port);
    if (port && port->kind == TS_PORT_OPTIONAL) {
        ts_field inner = ts_wire_find(message, field_for(port->element));
        return inner.number ? read_value(file, inner.bytes, port->element)
                            : ts_collection_new(TS_NOTHING, 0);
    }
    ts_onnx_tensor tensor = {0};
    ts_tensor *x =
        ts_onnx_parse_tensor(&file->arena, message, &tensor) ? NULL : ts_onnx_load(file, &tensor);
    ts_tensor_replace(&x, ts_copy(x));
    return x;
}

ts_tensor *ts_onnx_read_value(ts_onnx_model *file, const ts_onnx_port *port) {
    return read_value(file, ts_onnx_contents(file), port);
}

// The other messages have their name first, where a tensor has its lengths.
ts_wire ts_onnx_value_name(const ts_onnx_model *file) {
    enum { NAME = 1, TENSOR_NAME = 8 };
    ts_wire message = ts_onnx_contents(file);
    if (ts_wire_count(message, TENSOR_NAME) ||
        ts_onnx_probe_tensor(message.at, ts_wire_size(message)))
        return ts_wire_find(message, TENSOR_NAME).bytes;
    return ts_wire_find(message, NAME).bytes;
}

bool ts_onnx_probe_tensor(const uint8_t *bytes, size_t size) {
    enum { DIMS = 1, DATA_TYPE = 2, FIRST_DATA = 4, LAST_FIELD = 16 };
    ts_wire message = {bytes, bytes + size};
    ts_field field = {0};
    while (ts_wire_next(&message, &field) && field.number == DIMS && field.type == TS_WIRE_VARINT)
        continue;
    if (field.number != DATA_TYPE || field.type != TS_WIRE_VARINT || field.value < 1 ||
        field.value > 64 || message.missing)
        return false;
    return message.at == message.end ||
           (*message.at >> 3 >= FIRST_DATA && *message.at >> 3 <= LAST_FIELD);
}
