#include "io/array/put.h"

#include "base/heap.h"

typedef struct {
    ts_task task;
    ts_blob *blob;
    int64_t offset;
} put_task;

static ts_status run(ts_task *task) {
    const put_task *t = (put_task *)task;
    return ts_blob_write(t->blob, t->offset, task->result->data, ts_tensor_bytes(task->result));
}

static void destroy(ts_task *task) {
    ts_blob_release(((put_task *)task)->blob);
}

ts_task *ts_put_task(ts_blob *blob, int64_t offset, ts_tensor *x) {
    put_task *t = ts_heap_zeros(1, sizeof *t);
    if (!t)
        return NULL;
    *t = (put_task){{run, destroy}, ts_blob_retain(blob), offset};
    t->task.result = ts_tensor_retain(x);
    return &t->task;
}
