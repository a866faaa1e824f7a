// The openmp module, which sizes the pool that oneDNN and BLAS share. It is the only code of ours
// that links the OpenMP runtime.
#include <omp.h>

#include "base/libraries.h"
#include "base/module.h"

// The threads of OpenBLAS wait for each other, so it hangs if it gets fewer than it was promised.
static void set_count(int threads) {
    int most = omp_get_max_active_levels() > 0 ? omp_get_thread_limit() : 1;
    omp_set_dynamic(0);
    omp_set_num_threads(TS_MIN(threads, most));
}

TS_MODULE_EXPORT(ts_openmp) = {.set_count = set_count};
