// Scratch memory comes from the cache of tensors' blocks, whose pages have been touched before.
#include "base/heap.h"
#include "tensor/cpu/packed/weights.h"

ts_scratch ts_scratch_new(int64_t bytes) {
    ts_scratch scratch = {ts_cpu.allocate(&ts_cpu, (size_t)bytes), (size_t)bytes};
    if (!scratch.base)
        ts_heap_exhausted(1, scratch.bytes);
    return scratch;
}

void ts_scratch_free(ts_scratch scratch) {
    if (scratch.base)
        ts_cpu.release(&ts_cpu, scratch.base, scratch.bytes);
}
