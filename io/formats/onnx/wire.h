// Protocol Buffers' wire format, read in place.
#ifndef TS_WIRE_H
#define TS_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *at, *end;
    int64_t missing; // after a failure: how far a field runs past the end, or -1 if it is malformed
} ts_wire;

typedef enum {
    TS_WIRE_VARINT = 0,
    TS_WIRE_FIXED64 = 1,
    TS_WIRE_BYTES = 2,
    TS_WIRE_FIXED32 = 5
} ts_wire_type;

typedef struct {
    uint32_t number;
    ts_wire_type type;
    uint64_t value; // of a number
    ts_wire bytes;  // of a string, a message or packed numbers; otherwise empty
} ts_field;

static inline size_t ts_wire_size(ts_wire wire) {
    return wire.at ? (size_t)(wire.end - wire.at) : 0;
}

// False at the end of the message, and after a failure, which sets `missing`.
bool ts_wire_next(ts_wire *message, ts_field *field);

// How many times a field occurs.
int64_t ts_wire_count(ts_wire message, uint32_t number);

// The last occurrence of a field; all zeros when it is absent.
ts_field ts_wire_find(ts_wire message, uint32_t number);

// Goes through a repeated field of numbers, whether they are packed or not.
typedef struct {
    ts_wire message;
    uint32_t number;
    ts_wire_type type;
    ts_wire packed;
} ts_wire_numbers;

bool ts_wire_next_number(ts_wire_numbers *numbers, uint64_t *value);

float ts_wire_float(uint64_t bits);

#endif
