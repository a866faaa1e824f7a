// What this process may use of the machine, containers and batch schedulers taken into account.
#ifndef TS_MACHINE_H
#define TS_MACHINE_H

#include <stddef.h>

// Cores allowed by the affinity mask and the cgroup's CPU quota, and at most this rank's share of
// the machine.
int ts_machine_cores(void);

// Bytes that can still be touched before the kernel kills the process; SIZE_MAX when unknown.
size_t ts_machine_free_memory(void);

#endif
