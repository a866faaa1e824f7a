// The arithmetic of the CF conventions. Tensors are contiguous and on the host.
#ifndef TS_CF_H
#define TS_CF_H

#include "tensor/core/datetime.h"
#include "tensor/core/tensor.h"

typedef struct {
    const ts_tensor *fills; // in the stored dtype; they become NaN
    bool scales;
    double scale, offset;    // applied in the dtype of the result, as NumPy would
    const ts_tensor *limits; // NULL, or the least and the most that is valid, in the stored dtype
} ts_packing;

// In one pass. `out`, of float32 or float64, may be `stored` itself. A cell is invalid if it lies
// outside the limits and is no fill value.
ts_status ts_unpack(const ts_tensor *stored, ts_packing packing, const ts_tensor *out,
                    bool *found_invalid);

// Sets each missing cell to `mark`, in place, and scales nothing.
ts_status ts_mark_missing(const ts_tensor *stored, ts_packing packing, const ts_tensor *mark,
                          bool *found_invalid);

// A count stands for origin + count * length / parts microseconds, or else for so many months after
// January 1970.
typedef struct {
    ts_calendar calendar;
    int64_t origin, length, parts, months;
} ts_time_unit;

// Reads "hours since 1-1-1 00:00:0.0" as UDUNITS does. The calendar must be set.
ts_status ts_time_unit_parse(const char *text, ts_time_unit *unit);

// From int64 or float64 counts, to the nearest microsecond; but a float that is less than one from
// a whole second is that second. NaN and the least int64 are NaT.
ts_tensor *ts_times_from_counts(const ts_tensor *counts, ts_time_unit unit);

// The reverse. To int64, it fails on a time that is not a whole count.
ts_tensor *ts_counts_from_times(const ts_tensor *times, ts_time_unit unit, ts_dtype dtype);

#endif
