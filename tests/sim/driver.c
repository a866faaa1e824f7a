// Devices, contexts and errors.
//
// TSHELL_SIM_DEVICES (1), TSHELL_SIM_MEMORY_MB (4096) and TSHELL_SIM_DRIVER (the header's version)
// describe the machine. TSHELL_SIM_ARCH is by default newer than any NVRTC, which makes a program
// fall back to PTX. CUDA_VISIBLE_DEVICES takes a list of numbers. A line is added to the file that
// TSHELL_SIM_LOG names whenever a context comes or goes: the process, the card, and 1 or 0.
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/sim/sim.h"

enum { MOST_DEVICES = 16, FUTURE_ARCHITECTURE = 990, PROCESSORS = 4 };

static struct CUctx_st contexts[MOST_DEVICES];
static _Thread_local CUcontext current;
static _Atomic bool initialized, forked;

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

static CUresult check_process(void) {
    return forked        ? sim_refuse(CUDA_ERROR_NOT_INITIALIZED, "a call in the child of a fork")
           : initialized ? CUDA_SUCCESS
                         : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult sim_enter(CUcontext *context) {
    *context = current;
    SIM_TRY(check_process());
    return current && current->users
               ? current->fault
               : sim_refuse(CUDA_ERROR_INVALID_CONTEXT, "the thread has no context");
}

// The card that has that number in this process, or -1.
static long card_of(CUdevice device) {
    char *list = getenv("CUDA_VISIBLE_DEVICES");
    long count = sim_setting("TSHELL_SIM_DEVICES", 1), card = list ? -1 : device;
    for (int i = 0; list && i <= device && card < count; i++, list += *list == ',')
        card = *list >= '0' && *list <= '9' ? strtol(list, &list, 10) : count;
    return card < count ? card : -1;
}

static int device_count(void) {
    int count = 0;
    while (count < MOST_DEVICES && card_of(count) >= 0)
        count++;
    return count;
}

static CUresult check_device(CUdevice device) {
    SIM_TRY(check_process());
    return device >= 0 && device < device_count() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

static void note_fork(void) {
    forked = true;
}

SIM_EXPORT CUresult cuInit(unsigned flags) {
    initialized = flags == 0 && device_count() > 0;
    pthread_atfork(NULL, NULL, note_fork);
    return initialized ? CUDA_SUCCESS : flags ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_NO_DEVICE;
}

SIM_EXPORT CUresult cuDriverGetVersion(int *version) {
    *version = (int)sim_setting("TSHELL_SIM_DRIVER", CUDA_VERSION);
    return check_process();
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

SIM_EXPORT CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    *uuid = (CUuuid){{'s', 'i', 'm', (char)card_of(device)}};
    return check_device(device);
}

static void log_context(CUdevice device) {
    FILE *log = getenv("TSHELL_SIM_LOG") ? fopen(getenv("TSHELL_SIM_LOG"), "ae") : NULL;
    if (log) {
        fprintf(log, "%d %ld %d\n", getpid(), card_of(device), contexts[device].users > 0);
        fclose(log);
    }
}

SIM_EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    SIM_TRY(check_device(device));
    SIM_TRY(contexts[device].fault); // which lasts as long as the process
    *context = &contexts[device];
    contexts[device].users++;
    log_context(device);
    return CUDA_SUCCESS;
}

// What was not freed would stay for as long as another library used the context.
SIM_EXPORT CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    SIM_TRY(check_device(device));
    struct CUctx_st *context = &contexts[device];
    if (context->users == 0 ||
        (context->fault == CUDA_SUCCESS && (context->used_bytes || context->objects)))
        return sim_refuse(
            CUDA_ERROR_INVALID_CONTEXT,
            "a context is released with %zu bytes and %d objects in it, by one of %d users",
            context->used_bytes, context->objects, context->users);
    context->users--;
    log_context(device);
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuCtxSetCurrent(CUcontext context) {
    current = context;
    return check_process();
}
