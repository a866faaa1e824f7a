// A simulated CUDA driver, for tests: a libcuda.so.1 that interprets PTX. This is what its parts
// share. It is built to catch mistakes, so it is stricter than a real card, and never fast.
#ifndef SIM_H
#define SIM_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SIM_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define SIM_EXPORT __attribute__((visibility("default")))
#define SIM_TRY(call)              \
    do {                           \
        CUresult tried = (call);   \
        if (tried != CUDA_SUCCESS) \
            return tried;          \
    } while (0)

// Explains a misuse on standard error, and gives `result`.
CUresult sim_refuse(CUresult result, const char *format, ...) __attribute__((format(printf, 2, 3)));

// A setting from the environment.
long sim_setting(const char *name, long otherwise);

// Cleared memory. The simulator gives up if there is none.
void *sim_new(size_t count, size_t size);

// Adds a cleared item to an array that grows at each power of two, and gives it.
void *sim_append(void *array, int *count, size_t size);
#define SIM_APPEND(array, count) sim_append(&(array), &(count), sizeof *(array))

struct CUctx_st {
    struct CUctx_st *next; // those that were created are all kept, also once they are destroyed
    CUdevice device;
    bool is_primary;
    int users;
    int objects; // streams, events, graphs, modules, pinned blocks and cuBLAS handles
    size_t used_bytes;
    CUresult fault; // a kernel's; every later call gives it
    CUstream streams;
};

// The thread's context; fails if it has none, or if that has had a fault.
CUresult sim_enter(CUcontext *context);

// memory.c

// The size of each device.
size_t sim_memory_size(void);

// Counts so many bytes of the device as used, if it has them.
CUresult sim_reserve(CUcontext context, size_t size);

// Device memory full of NaN. Its address cannot be used by the host.
CUdeviceptr sim_allocate(CUcontext context, size_t size);

// Where the bytes are kept; NULL unless all lie in one allocation of that context.
char *sim_resolve(CUcontext context, CUdeviceptr address, size_t size);

// stream.c

// Work for a stream, which holds it until something waits for it. `data` is then freed.
typedef CUresult (*sim_work)(CUcontext context, void *data);
CUresult sim_enqueue(CUstream stream, sim_work work, void *data);

// trace.c

// Whether TSHELL_SIM_TRACE names a file, which then gets a line for all that the card does.
bool sim_is_tracing(void);
void sim_trace(const char *event, const char *detail, size_t bytes);

// The bytes of device memory that have been touched since the last call, in whole sectors. Each
// counts once, as if the cache were large and were emptied between kernels.
void sim_touch(CUdeviceptr address, size_t size);
size_t sim_take_traffic(void);

// For the stand-ins of the toolkit's libraries.

// What the CUDA runtime does inside each of them: if the thread's context is a primary one, it
// takes a reference to that, and never gives it back.
SIM_EXPORT void sim_library_start(void);
SIM_EXPORT void sim_library_trace(const char *event, const char *detail, size_t bytes);
SIM_EXPORT bool sim_library_is_capturing(CUstream stream);
SIM_EXPORT CUresult sim_library_enter(CUcontext *context);
SIM_EXPORT CUresult sim_library_enqueue(CUstream stream, sim_work work, void *data);
SIM_EXPORT char *sim_library_resolve(CUcontext context, const void *address, size_t size);

#endif
