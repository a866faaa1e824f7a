#include "gpu/probe.h"

#include <dlfcn.h>

const char *ts_gpu_absence(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    if (!driver)
        return "no NVIDIA driver was found";
    dlclose(driver);
    return "this tshell has no CUDA back end";
}
