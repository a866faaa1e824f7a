// The filters of numcodecs, which recode a chunk's elements before it is compressed.
//
// numcodecs lets a value that does not fit wrap around, and a NaN spoil all the sums after it.
// Here that is an error. And where a filter rounds, a value that it has decoded is encoded to what
// decodes to that value again, so that changing part of a chunk leaves the rest as it was.
#ifndef TS_FILTERS_H
#define TS_FILTERS_H

#include "io/codec/kinds.h"

// The most that so many bytes become.
size_t ts_filter_encoded_size(const ts_codec *filter, size_t size);
size_t ts_filter_decoded_size(const ts_codec *filter, size_t size);

// As in ts_compressors.
ts_status ts_filter_encode(const ts_codec *filter, ts_bytes in, ts_bytes *out);
ts_status ts_filter_decode(const ts_codec *filter, ts_bytes in, ts_bytes *out);

#endif
