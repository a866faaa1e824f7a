#include "base/libraries.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/module.h"
#include "base/threads.h"

// Being alone lasts long, since a library prepares itself anew for another number of threads.
enum { MOST_CREDIT = 40 * TS_MILLISECOND, TIME_ALONE = 2 * TS_SECOND };

static ts_module openmp = {.name = "openmp", .package = "a compiler with OpenMP"};
static _Thread_local int shared_count = 1;
static _Thread_local int64_t credit = MOST_CREDIT, alone_until;

// OpenMP's threads spin for milliseconds after each region, against ours and against other
// programs. Only the environment can shorten that, and the runtime reads it as it is loaded. It is
// shown a copy, since setenv is not safe beside other threads and would reach child processes.
static void load_openmp_with_short_spins(void) {
    static char setting[] = "GOMP_SPINCOUNT=3000";
    static char **copy; // never freed: another thread may be reading it
    if (!environ || getenv("GOMP_SPINCOUNT") || getenv("OMP_WAIT_POLICY"))
        return;
    size_t count = 0;
    while (environ[count])
        count++;
    if (!(copy = calloc(count + 2, sizeof *copy)))
        return;
    memcpy(copy, environ, count * sizeof *copy);
    copy[count] = setting;
    char **original = environ;
    environ = copy;
    ts_module_load(&openmp);
    if (environ == copy)
        environ = original;
}

ts_status ts_threads_share(int threads) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!openmp.exports && !ts_module_exists(openmp.name))
        return TS_OK;
    pthread_once(&once, load_openmp_with_short_spins);
    const ts_openmp *pool = ts_module_load(&openmp);
    if (!pool)
        return TS_FAILED;
    shared_count = threads;
    pool->set_count(threads);
    if (threads > 1)
        ts_workers_make_way();
    return TS_OK;
}

int ts_threads_shared_count(void) {
    return shared_count;
}

ts_status ts_library_call_begin(ts_library_call *call) {
    TS_TRY(ts_threads_share(ts_clock_now() < alone_until ? 1 : ts_threads_count()));
    *call = (ts_library_call){ts_clock_now(), ts_clock_on_core()};
    return TS_OK;
}

// One thread would have taken this thread's share of the work times their number. That share is
// less than its time on a core, which includes spinning. On a quiet machine the estimate is always
// a gain.
void ts_library_call_end(const ts_library_call *call) {
    if (shared_count == 1)
        return;
    int64_t now = ts_clock_now();
    int64_t alone = (ts_clock_on_core() - call->time_on_core) * shared_count * 2 / 3;
    credit = TS_MIN(credit + alone - (now - call->time), MOST_CREDIT);
    if (credit < 0) {
        alone_until = now + TIME_ALONE;
        credit = MOST_CREDIT / 2;
    }
}
