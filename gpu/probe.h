// Whether this machine has a GPU that tshell can use.
#ifndef TS_GPU_PROBE_H
#define TS_GPU_PROBE_H

// Why none can be used, as a phrase for the user.
const char *ts_gpu_absence(void);

#endif
