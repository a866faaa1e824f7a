#include "base/interrupt.h"

#include <stdatomic.h>

static atomic_bool requested, overdue;
static _Thread_local bool masked;

void ts_interrupt_set(bool pending) {
    atomic_store(&requested, pending);
}

void ts_interrupt_set_overdue(bool pending) {
    atomic_store(&overdue, pending);
}

bool ts_interrupt_mask(bool on) {
    bool before = masked;
    masked = on;
    return before;
}

bool ts_interrupt_requested(void) {
    return atomic_load_explicit(&requested, memory_order_relaxed);
}

bool ts_interrupt_pending(void) {
    return (ts_interrupt_requested() || atomic_load_explicit(&overdue, memory_order_relaxed)) &&
           !masked;
}

ts_status ts_interrupt_check(void) {
    return ts_interrupt_pending() ? ts_fail("interrupted") : TS_OK;
}
