// Devices, contexts and errors.
//
// TSHELL_SIM_DEVICES (1), TSHELL_SIM_MEMORY_MB (4096) and TSHELL_SIM_DRIVER (the header's version)
// describe the machine. TSHELL_SIM_ARCH is by default newer than any NVRTC, which makes a program
// fall back to PTX.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/sim.h"

enum { MOST_DEVICES = 16, FUTURE_ARCHITECTURE = 990, PROCESSORS = 4 };

static struct CUctx_st contexts[MOST_DEVICES];
static _Thread_local CUcontext current;
static bool initialized;

CUresult sim_refuse(CUresult result, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("simulated GPU: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return result;
}

long sim_setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text && *text ? strtol(text, NULL, 10) : otherwise;
}

static void *checked(void *block) {
    if (!block)
        exit(sim_refuse(CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory"));
    return block;
}

void *sim_new(size_t count, size_t size) {
    return checked(calloc(count ? count : 1, size));
}

void *sim_append(void *array, int *count, size_t size) {
    char **items = array;
    if ((*count & (*count - 1)) == 0)
        *items = checked(realloc(*items, (*count ? 2 * (size_t)*count : 1) * size));
    return memset(*items + size * (size_t)(*count)++, 0, size);
}

CUresult sim_enter(CUcontext *context) {
    *context = current;
    return current ? current->fault
                   : sim_refuse(CUDA_ERROR_INVALID_CONTEXT, "the thread has no context");
}

static int device_count(void) {
    long count = sim_setting("TSHELL_SIM_DEVICES", 1);
    return count < MOST_DEVICES ? (int)count : MOST_DEVICES;
}

static CUresult check_device(CUdevice device) {
    return !initialized                             ? CUDA_ERROR_NOT_INITIALIZED
           : device >= 0 && device < device_count() ? CUDA_SUCCESS
                                                    : CUDA_ERROR_INVALID_DEVICE;
}

SIM_EXPORT CUresult cuInit(unsigned flags) {
    initialized = flags == 0 && device_count() > 0;
    return initialized ? CUDA_SUCCESS : flags ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_NO_DEVICE;
}

SIM_EXPORT CUresult cuDriverGetVersion(int *version) {
    *version = (int)sim_setting("TSHELL_SIM_DRIVER", CUDA_VERSION);
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuGetErrorString(CUresult error, const char **text) {
    *text =
        error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "the simulator has given the reason";
    return CUDA_SUCCESS;
}

// NVRTC asks for private tables, and crashes if it cannot even ask.
SIM_EXPORT CUresult cuGetExportTable(const void **table, const CUuuid *name) {
    (void)name;
    *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}

SIM_EXPORT CUresult cuDeviceGetCount(int *count) {
    *count = device_count();
    return check_device(0);
}

SIM_EXPORT CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return check_device(*device = ordinal);
}

SIM_EXPORT CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    snprintf(name, (size_t)size, "simulated GPU");
    return check_device(device);
}

SIM_EXPORT CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    *bytes = sim_memory_size();
    return check_device(device);
}

SIM_EXPORT CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute,
                                         CUdevice device) {
    int architecture = (int)sim_setting("TSHELL_SIM_ARCH", FUTURE_ARCHITECTURE);
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        *value = architecture / 10;
    else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        *value = architecture % 10;
    else if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        *value = PROCESSORS;
    else
        return sim_refuse(CUDA_ERROR_NOT_SUPPORTED, "device attribute %d is not simulated",
                          attribute);
    return check_device(device);
}

SIM_EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    SIM_TRY(check_device(device));
    *context = &contexts[device];
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuCtxSetCurrent(CUcontext context) {
    current = context;
    return CUDA_SUCCESS;
}
