#include "base/interrupt.h"

static atomic_bool requested, overdue;
static _Thread_local bool masked;
static _Thread_local const atomic_bool *heeded;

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

const atomic_bool *ts_interrupt_heed(const atomic_bool *flag) {
    const atomic_bool *before = heeded;
    heeded = flag;
    return before;
}

const atomic_bool *ts_interrupt_heeded(void) {
    return heeded;
}

bool ts_interrupt_requested(void) {
    return atomic_load_explicit(heeded ? heeded : &requested, memory_order_relaxed);
}

bool ts_interrupt_pending(void) {
    bool is_overdue = atomic_load_explicit(&overdue, memory_order_relaxed) && !heeded;
    return (ts_interrupt_requested() || is_overdue) && !masked;
}

ts_status ts_interrupt_check(void) {
    return ts_interrupt_pending() ? ts_fail("interrupted") : TS_OK;
}
