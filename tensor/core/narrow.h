// The formats of 8 bits or fewer that ONNX stores, one element to a byte.
#ifndef TS_NARROW_H
#define TS_NARROW_H

#include "tensor/core/dtype.h"

double ts_narrow_decode(ts_dtype dtype, uint8_t bits);

// Floats round to the nearest, ties to even. What is too large becomes infinity where the format
// has one, else NaN, else its largest value. Integers are truncated and wrap.
uint8_t ts_narrow_encode(ts_dtype dtype, double value);

// The bits that an element takes when packed in a file: 8, 6, 4 or 2.
int ts_narrow_bits(ts_dtype dtype);

// The largest finite value.
double ts_narrow_largest(ts_dtype dtype);

#endif
