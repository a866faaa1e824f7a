// The simplest thing that can be prepared: a tensor.
#include "base/heap.h"
#include "tensor/core/device.h"

typedef struct {
    ts_prepared base;
    ts_tensor *tensor;
} holder;

static void destroy(ts_prepared *prepared) {
    ts_tensor_release(((holder *)prepared)->tensor);
    free(prepared);
}

ts_tensor *ts_prepared_tensor(ts_prepared *const *kept) {
    return kept && *kept && (*kept)->destroy == destroy
               ? ts_tensor_retain(((holder *)*kept)->tensor)
               : NULL;
}

ts_tensor *ts_prepared_keep(ts_prepared **kept, ts_tensor *x) {
    holder *h = kept && x ? ts_heap_zeros(1, sizeof *h) : NULL;
    if (!h)
        return x;
    if (*kept)
        (*kept)->destroy(*kept);
    *h = (holder){{destroy}, ts_tensor_retain(x)};
    *kept = &h->base;
    return x;
}
