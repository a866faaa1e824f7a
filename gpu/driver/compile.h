// Kernels from their source, through NVRTC and a cache on disk.
#ifndef TS_GPU_COMPILE_H
#define TS_GPU_COMPILE_H

#include "base/error.h"

enum { TS_OLDEST_ARCHITECTURE = 75 };

// The macro of a kernel that may use the instructions which came with that architecture.
#define TS_NEEDS_SM_80 "NEEDS_SM_80"

typedef struct {
    const char *path, *text;
} ts_gpu_source;

// The kernels and the headers that they include, up to a NULL path. Made by embed.lua.
extern const ts_gpu_source ts_gpu_sources[];

// A hash of them all.
extern const char ts_gpu_sources_hash[];

// Machine code or terminated PTX, to be freed.
typedef struct {
    char *bytes;
    size_t size;
} ts_gpu_code;

// `program` is a few #define and #include lines. With `fresh`, the cache is not trusted.
ts_status ts_gpu_compile(const char *program, int architecture, bool fresh, ts_gpu_code *code);

// False when the cache has nothing whole for the key.
bool ts_kernel_cache_read(const char *key, ts_gpu_code *code);

// A cache that cannot be written only costs time, and that is said once.
void ts_kernel_cache_write(const char *key, ts_gpu_code code);

#endif
