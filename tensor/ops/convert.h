// Numbers and times as strings, and back.
#ifndef TS_CONVERT_H
#define TS_CONVERT_H

#include "tensor/core/datetime.h"
#include "tensor/core/tensor.h"

// `x` as a tensor of `dtype`, where one of the two is string. A float gets the fewest digits
// that read back the same. Text that is not wholly a value of `dtype` fails.
ts_tensor *ts_convert_text(const ts_tensor *x, ts_dtype dtype, ts_calendar calendar);

#endif
