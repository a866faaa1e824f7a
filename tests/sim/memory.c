// Device memory and copies. A device address is mapped without access, so that the host faults on
// it, and has unused room after it; the bytes are kept elsewhere.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/sim/sim.h"

enum { GUARD_BYTES = 1 << 16, SECTOR_BYTES = 32 };

typedef struct {
    CUdeviceptr address;
    size_t size;
    char *bytes;
    CUcontext context; // NULL for pinned host memory
    uint32_t *touched; // for each sector, the period in which it last was
} allocation;

static allocation *allocations; // by address
static int count;

size_t sim_memory_size(void) {
    return (size_t)sim_setting("TSHELL_SIM_MEMORY_MB", 4096) << 20;
}

static bool holds(const allocation *a, CUdeviceptr address, size_t size) {
    return address - a->address < a->size && size <= a->size - (address - a->address);
}

static allocation *find(CUdeviceptr address, size_t size) {
    static int last;
    if (last < count && holds(&allocations[last], address, size))
        return &allocations[last];
    last = 0;
    for (int past = count; past - last > 1;)
        *(allocations[(last + past) / 2].address <= address ? &last : &past) = (last + past) / 2;
    return count && holds(&allocations[last], address, size) ? &allocations[last] : NULL;
}

static void add(allocation added) {
    allocation *at = SIM_APPEND(allocations, count);
    for (; at > allocations && at[-1].address > added.address; at--)
        at[0] = at[-1];
    *at = added;
}

char *sim_resolve(CUcontext context, CUdeviceptr address, size_t size) {
    const allocation *a = find(address, size);
    return a && a->context == context ? a->bytes + (address - a->address) : NULL;
}

static uint32_t period = 1;
static size_t traffic;

void sim_touch(CUdeviceptr address, size_t size) {
    allocation *a = find(address, size);
    if (!a->touched)
        a->touched = sim_new(a->size / SECTOR_BYTES + 1, sizeof *a->touched);
    uint32_t *sector = &a->touched[(address - a->address) / SECTOR_BYTES];
    if (*sector != period)
        traffic += SECTOR_BYTES;
    *sector = period;
}

size_t sim_take_traffic(void) {
    size_t taken = traffic;
    traffic = 0;
    period++;
    return taken;
}

char *sim_library_resolve(CUcontext context, const void *address, size_t size) {
    return sim_resolve(context, (uintptr_t)address, size);
}

CUdeviceptr sim_allocate(CUcontext context, size_t size) {
    void *address = mmap(NULL, size + GUARD_BYTES, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (address == MAP_FAILED)
        return 0;
    add((allocation){(uintptr_t)address, size, memset(sim_new(size, 1), 0xff, size), context});
    return (uintptr_t)address;
}

CUresult sim_reserve(CUcontext context, size_t size) {
    if (size > sim_memory_size() - context->used_bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    context->used_bytes += size;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    CUcontext context;
    SIM_TRY(sim_enter(&context));
    if (size == 0)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "an allocation of 0 bytes");
    SIM_TRY(sim_reserve(context, size));
    sim_trace("allocate", "-", size);
    if ((*address = sim_allocate(context, size)))
        return CUDA_SUCCESS;
    context->used_bytes -= size;
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static void remove_allocation(allocation *a) {
    free(a->bytes);
    free(a->touched);
    memmove(a, a + 1, (size_t)(allocations + --count - a) * sizeof *a);
}

// It does not wait for the streams, as the documentation allows: work that still needs the memory
// faults.
SIM_EXPORT CUresult cuMemFree(CUdeviceptr address) {
    CUcontext context;
    SIM_TRY(sim_enter(&context));
    allocation *a = find(address, 1);
    if (!a || a->address != address || a->context != context)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%#llx is freed, and is no allocation",
                          address);
    context->used_bytes -= a->size;
    sim_trace("free", "-", a->size);
    munmap((void *)(uintptr_t)address, a->size + GUARD_BYTES);
    remove_allocation(a);
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuMemFreeHost(void *bytes) {
    CUcontext context;
    SIM_TRY(sim_enter(&context));
    allocation *a = find((uintptr_t)bytes, 1);
    if (!a || a->bytes != bytes)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%p is freed, and is no pinned memory", bytes);
    context->objects--;
    remove_allocation(a);
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuMemHostAlloc(void **bytes, size_t size, unsigned flags) {
    CUcontext context;
    SIM_TRY(sim_enter(&context));
    *bytes = memset(sim_new(size, 1), 0xff, size);
    add((allocation){(uintptr_t)*bytes, size, *bytes, NULL});
    context->objects++;
    return flags ? sim_refuse(CUDA_ERROR_NOT_SUPPORTED, "flags for pinned memory are not simulated")
                 : CUDA_SUCCESS;
}

// Each end is a device address or a host pointer. With neither for a source, it fills.
typedef struct {
    CUdeviceptr to, from;
    void *to_host;
    const void *from_host;
    size_t size;
    unsigned char filler;
} copy;

static CUresult run_copy(CUcontext context, void *data) {
    const copy *c = data;
    char *to = c->to_host ? c->to_host : sim_resolve(context, c->to, c->size);
    const char *from = c->from ? sim_resolve(context, c->from, c->size) : c->from_host;
    if (!to || (c->from && !from))
        return sim_refuse(CUDA_ERROR_ILLEGAL_ADDRESS,
                          "a copy of %zu bytes leaves the device's memory", c->size);
    if (from && (uintptr_t)from < (uintptr_t)to + c->size &&
        (uintptr_t)to < (uintptr_t)from + c->size)
        return sim_refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "a copy overlaps itself");
    if (c->to_host)
        sim_trace("download", "-", c->size);
    else if (c->from_host)
        sim_trace("upload", "-", c->size);
    else
        sim_trace("copy", "-", from ? 2 * c->size : c->size);
    if (from)
        memcpy(to, from, c->size);
    else
        memset(to, c->filler, c->size);
    return CUDA_SUCCESS;
}

// Host memory is used when the stream gets there. The driver need not take a copy of memory that is
// not pinned either: "might be synchronous" is all that it promises.
static CUresult enqueue_copy(CUstream stream, copy wanted) {
    return sim_enqueue(stream, run_copy, memcpy(sim_new(1, sizeof wanted), &wanted, sizeof wanted));
}

SIM_EXPORT CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size,
                                      CUstream stream) {
    return enqueue_copy(stream, (copy){to, .from_host = from, .size = size});
}

SIM_EXPORT CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    return enqueue_copy(stream, (copy){.from = from, to, .size = size});
}

SIM_EXPORT CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size,
                                      CUstream stream) {
    return enqueue_copy(stream, (copy){to, from, .size = size});
}

SIM_EXPORT CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size,
                                    CUstream stream) {
    return enqueue_copy(stream, (copy){to, .size = size, value});
}
