#include "io/helper/inside.h"

#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

// The processor time after which a step counts as a loop, if it has little data to work on.
static const double PATIENCE_SECONDS = 5;

// The slowest that a compressor is expected to work.
static const double BYTES_A_SECOND = 500e3;

// A crash is expected now and then, and leaves no core file. When a damaged file has a library ask
// for all the memory, this is the process to end.
void ts_helper_prepare(void) {
#ifdef SYS_close_range
    // Such as a pipe whose reader waits for its end.
    syscall(SYS_close_range, TS_HELPER_SOCKET + 1, ~0U, 0);
#endif
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(SIGPROF, SIG_DFL);
    FILE *score = fopen("/proc/self/oom_score_adj", "we");
    if (score) {
        fputs("1000", score);
        fclose(score);
    }
}

// SIGPROF ends the process.
void ts_helper_allow_time(double bytes) {
    double seconds = PATIENCE_SECONDS + bytes / BYTES_A_SECOND;
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = (time_t)seconds}, NULL);
}
