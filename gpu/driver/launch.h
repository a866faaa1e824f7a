// Launching kernels. Shapes and numbers are arguments, so a new size compiles nothing.
#ifndef TS_GPU_LAUNCH_H
#define TS_GPU_LAUNCH_H

#include "base/threads.h"
#include "gpu/driver/card.h"
#include "gpu/kernels/arguments.h"

// A file of gpu/kernels/, and the macros to compile it with, up to a NULL name. A macro without a
// value is left undefined. All the strings are static or interned: a loaded kernel is found by
// their addresses.
typedef struct {
    const char *file;
    struct {
        const char *name, *value;
    } macros[12];
    const char *chain;   // the source of a fused chain, which comes before the file
    const char *program; // a user's whole source, in place of all that
    const char *entry;   // its function; or for one of ours, a name other than the file's
} ts_gpu_kernel;

// Blocks of TS_GPU_BLOCK threads.
typedef struct {
    int64_t x, y;
} ts_gpu_grid;

static inline ts_gpu_grid ts_gpu_threads(int64_t count) {
    return (ts_gpu_grid){ts_divide_up(count, TS_GPU_BLOCK), 1};
}

ts_status ts_gpu_launch(ts_card *card, const ts_gpu_kernel *kernel, ts_gpu_grid grid,
                        const void *arguments, size_t size);
#define TS_LAUNCH(card, kernel, grid, arguments) \
    ts_gpu_launch(card, &(kernel), grid, &(arguments), sizeof(arguments))

ts_status ts_gpu_launch_users(ts_device *device, const ts_user_launch *launch);

// A lasting copy of the text, which is at one address for equal texts.
const char *ts_gpu_intern(const char *text);

// For macros: a number up to 32, the type of a dtype, and a type that only moves that many bytes.
const char *ts_gpu_number(int number);
const char *ts_gpu_type(ts_dtype dtype);
const char *ts_gpu_word(int bytes);

#endif
