// The openmp module: the only code of ours that links the OpenMP runtime.
#include <omp.h>

#include "base/module.h"
#include "base/threads.h"

// ThreadSanitizer does not see how the runtime starts and joins its threads, so it is told.
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define TELL(what, event) __tsan_##what(event)
#else
#define TELL(what, event) (void)(event)
#endif

__attribute__((no_sanitize_thread)) static void
run(int threads, void (*body)(void *context, int thread), void *context) {
    char start = 0, end = 0;
    TELL(release, &start);
#pragma omp parallel num_threads(threads)
    {
        TELL(acquire, &start);
        body(context, omp_get_thread_num());
        TELL(release, &end);
    }
    TELL(acquire, &end);
}

// The threads of OpenBLAS wait for each other, so it hangs if it gets fewer than it was promised.
static void set_count(int threads) {
    int most = omp_get_max_active_levels() > 0 ? omp_get_thread_limit() : 1;
    omp_set_dynamic(0);
    omp_set_num_threads(TS_MIN(threads, most));
}

TS_MODULE_EXPORT(ts_pool) = {.set_count = set_count, .run = run};
