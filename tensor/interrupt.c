#include "tensor/interrupt.h"

#include <stdatomic.h>

static atomic_bool flag;

void ts_interrupt_set(bool pending) {
    atomic_store(&flag, pending);
}

bool ts_interrupt_pending(void) {
    return atomic_load_explicit(&flag, memory_order_relaxed);
}

ts_status ts_interrupt_check(void) {
    return ts_interrupt_pending() ? ts_fail("interrupted") : TS_OK;
}
