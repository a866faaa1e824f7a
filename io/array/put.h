// Writing a tensor's bytes as a task, so that the next can be computed meanwhile.
#ifndef TS_PUT_H
#define TS_PUT_H

#include "io/array/task.h"
#include "io/store/blob.h"

// Of a dense host tensor of numbers, which is the task's result. Nothing else may use the blob
// until the task has ended.
ts_task *ts_put_task(ts_blob *blob, int64_t offset, ts_tensor *x);

#endif
