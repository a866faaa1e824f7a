// The flags that long work polls. Ctrl-C sets one, which only the host clears. The other is set
// while a GPU function is past its deadline.
#ifndef TS_INTERRUPT_H
#define TS_INTERRUPT_H

#include <stdatomic.h>

#include "base/error.h"

// Safe in a signal handler.
void ts_interrupt_set(bool pending);
void ts_interrupt_set_overdue(bool pending);

// Whether either is set; and whether that of Ctrl-C is.
bool ts_interrupt_pending(void);
bool ts_interrupt_requested(void);

// While masked, this thread sees neither. Gives whether it was.
bool ts_interrupt_mask(bool on);

// Makes this thread, and the workers that help it, heed that flag in place of both; NULL brings
// those back. So one caller of a library can be stopped while the others go on. Gives the flag that
// it heeded before.
const atomic_bool *ts_interrupt_heed(const atomic_bool *flag);
const atomic_bool *ts_interrupt_heeded(void);

// Fails with "interrupted" while the flag is set.
ts_status ts_interrupt_check(void);

#endif
