// The flag that Ctrl-C sets and long work polls. Only the host clears it.
#ifndef TS_INTERRUPT_H
#define TS_INTERRUPT_H

#include "tensor/error.h"

// Safe in a signal handler.
void ts_interrupt_set(bool pending);
bool ts_interrupt_pending(void);

// Fails with "interrupted" while the flag is set.
ts_status ts_interrupt_check(void);

#endif
