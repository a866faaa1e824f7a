// The openmp module: the only code of ours that links the OpenMP runtime.
#include <omp.h>

#include "tensor/module.h"
#include "tensor/threads.h"

static void run(int threads, void (*body)(void *context, int thread), void *context) {
#pragma omp parallel num_threads(threads)
    body(context, omp_get_thread_num());
}

TS_MODULE_EXPORT(ts_pool) = {.set_count = omp_set_num_threads, .run = run};
