// Elements as files store them. Stored elements are contiguous uint8, with a last axis for the
// bytes of each.
#ifndef TS_ELEMENTS_H
#define TS_ELEMENTS_H

#include "tensor/core/tensor.h"

// Reverses each run of `word` bytes.
void ts_swap_words(char *bytes, size_t size, size_t word);

// Strings that are padded with zeros, of bytes or with `wide` of 32-bit code points.
ts_tensor *ts_strings_from_padded(const ts_tensor *stored, bool wide);

// The reverse. A `width` of 0, in bytes, is that of the longest.
ts_tensor *ts_strings_padded(const ts_tensor *strings, bool wide, int64_t width);

// Zarr's strings of varying length: their number, and then each after its length, in 32 bits.
ts_tensor *ts_strings_from_counted(const char *bytes, size_t size);
ts_tensor *ts_strings_counted(const ts_tensor *strings);

#endif
