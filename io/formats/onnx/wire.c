#include "io/formats/onnx/wire.h"

#include <string.h>

static bool fail(ts_wire *wire, int64_t missing) {
    wire->missing = missing;
    wire->at = wire->end;
    return false;
}

static bool read_varint(ts_wire *wire, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        if (wire->at == wire->end)
            return fail(wire, 1);
        *value |= (uint64_t)(*wire->at & 0x7f) << shift;
        if (*wire->at++ < 0x80)
            return true;
    }
    return fail(wire, -1);
}

static bool take(ts_wire *wire, uint64_t size, ts_wire *part) {
    if (size > ts_wire_size(*wire))
        return fail(wire, size < INT64_MAX / 2 ? (int64_t)(size - ts_wire_size(*wire)) : -1);
    *part = (ts_wire){wire->at, wire->at + size};
    wire->at += size;
    return true;
}

static bool read_number(ts_wire *wire, ts_wire_type type, uint64_t *value) {
    if (type == TS_WIRE_VARINT)
        return read_varint(wire, value);
    if (type != TS_WIRE_FIXED32 && type != TS_WIRE_FIXED64)
        return fail(wire, -1);
    ts_wire bytes;
    if (!take(wire, type == TS_WIRE_FIXED32 ? 4 : 8, &bytes))
        return false;
    for (*value = 0; bytes.end > bytes.at;)
        *value = *value << 8 | *--bytes.end;
    return true;
}

bool ts_wire_next(ts_wire *message, ts_field *field) {
    uint64_t key, size;
    if (message->at == message->end || !read_varint(message, &key))
        return false;
    if (key >> 3 == 0 || key > UINT32_MAX)
        return fail(message, -1);
    *field = (ts_field){(uint32_t)(key >> 3), (ts_wire_type)(key & 7)};
    if (field->type != TS_WIRE_BYTES)
        return read_number(message, field->type, &field->value);
    return read_varint(message, &size) && take(message, size, &field->bytes);
}

int64_t ts_wire_count(ts_wire message, uint32_t number) {
    int64_t count = 0;
    for (ts_field field; ts_wire_next(&message, &field);)
        count += field.number == number;
    return count;
}

ts_field ts_wire_find(ts_wire message, uint32_t number) {
    ts_field found = {0};
    for (ts_field field; ts_wire_next(&message, &field);)
        if (field.number == number)
            found = field;
    return found;
}

bool ts_wire_next_number(ts_wire_numbers *numbers, uint64_t *value) {
    for (ts_field field; ts_wire_size(numbers->packed) == 0;) {
        if (!ts_wire_next(&numbers->message, &field))
            return false;
        if (field.number == numbers->number && field.type != TS_WIRE_BYTES)
            return *value = field.value, true;
        if (field.number == numbers->number)
            numbers->packed = field.bytes;
    }
    return read_number(&numbers->packed, numbers->type, value);
}

float ts_wire_float(uint64_t bits) {
    float value;
    memcpy(&value, &(uint32_t){(uint32_t)bits}, sizeof value);
    return value;
}
