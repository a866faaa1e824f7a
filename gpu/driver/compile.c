#include "gpu/driver/compile.h"

#include <stdio.h>
#include <string.h>

#include "base/heap.h"
#include "gpu/driver/libraries.h"

enum { MOST_SOURCES = 64, MOST_ARCHITECTURES = 128 };

#define OPTIONS "--std=c++17", "--device-as-default-execution-space"

static ts_status check(nvrtcResult result) {
    return result == NVRTC_SUCCESS
               ? TS_OK
               : ts_fail("NVRTC failed: %s", ts_nvrtc.nvrtcGetErrorString(result));
}

static bool knows(int architecture) {
    int count = 0, known[MOST_ARCHITECTURES];
    if (ts_nvrtc.nvrtcGetNumSupportedArchs(&count) || count > MOST_ARCHITECTURES ||
        ts_nvrtc.nvrtcGetSupportedArchs(known))
        return false;
    while (count > 0 && known[count - 1] != architecture)
        count--;
    return count > 0;
}

static ts_status fail_with_log(nvrtcProgram program, nvrtcResult result) {
    size_t size = 0;
    ts_nvrtc.nvrtcGetProgramLogSize(program, &size);
    char *log = ts_heap_zeros(size + 1, 1);
    if (log) {
        ts_nvrtc.nvrtcGetProgramLog(program, log);
        for (size_t length = strlen(log); length > 0 && log[length - 1] == '\n';)
            log[--length] = '\0';
        ts_error_set("NVRTC failed: %s: %s", ts_nvrtc.nvrtcGetErrorString(result), log);
    }
    free(log);
    return TS_FAILED;
}

static ts_status translate(nvrtcProgram program, const char *target, ts_gpu_code *code) {
    char headers[sizeof ts_nvrtc.headers + 32];
    snprintf(headers, sizeof headers, "--include-path=%s", ts_nvrtc.headers);
    const char *options[] = {OPTIONS, target, headers};
    int count = *ts_nvrtc.headers ? TS_COUNT(options) : TS_COUNT(options) - 1;
    nvrtcResult result = ts_nvrtc.nvrtcCompileProgram(program, count, options);
    if (result != NVRTC_SUCCESS)
        return fail_with_log(program, result);
    bool is_ptx = strstr(target, "compute_");
    TS_TRY(check(
        (is_ptx ? ts_nvrtc.nvrtcGetPTXSize : ts_nvrtc.nvrtcGetCUBINSize)(program, &code->size)));
    if (!(code->bytes = ts_heap_alloc(code->size, 1)))
        return TS_FAILED;
    return check((is_ptx ? ts_nvrtc.nvrtcGetPTX : ts_nvrtc.nvrtcGetCUBIN)(program, code->bytes));
}

static ts_status compile(const char *text, const char *target, ts_gpu_code *code) {
    const char *paths[MOST_SOURCES], *texts[MOST_SOURCES];
    int count = 0;
    for (; count < MOST_SOURCES && ts_gpu_sources[count].path; count++) {
        paths[count] = ts_gpu_sources[count].path;
        texts[count] = ts_gpu_sources[count].text;
    }
    nvrtcProgram program;
    TS_TRY(check(ts_nvrtc.nvrtcCreateProgram(&program, text, "kernel.cu", count, texts, paths)));
    ts_status status = translate(program, target, code);
    ts_nvrtc.nvrtcDestroyProgram(&program);
    return status;
}

// Machine code runs under any driver of the toolkit's major version. A card that is newer than
// NVRTC gets PTX, which its driver translates.
ts_status ts_gpu_compile(const char *program, int architecture, bool fresh, ts_gpu_code *code) {
    static const char *const options[] = {OPTIONS};
    TS_TRY(ts_nvrtc_load());
    char target[48];
    bool known = knows(architecture);
    int least = strstr(program, "#define " TS_NEEDS_SM_80) ? 80 : TS_OLDEST_ARCHITECTURE;
    snprintf(target, sizeof target, "--gpu-architecture=%s_%d", known ? "sm" : "compute",
             known ? architecture : least);
    char *key = ts_heap_format("// sources %s, NVRTC %d, %s %s %s\n%s", ts_gpu_sources_hash,
                               ts_nvrtc.version, options[0], options[1], target, program);
    ts_status status = key ? TS_OK : TS_FAILED;
    if (key && (fresh || !ts_kernel_cache_read(key, code)) &&
        (status = compile(program, target, code)) == TS_OK)
        ts_kernel_cache_write(key, *code);
    free(key);
    return status;
}
