#include "base/progress.h"

#include <stdbool.h>
#include <time.h>

static const double FIRST_SECONDS = 1, NEXT_SECONDS = 0.1;

static _Thread_local struct {
    void (*handler)(const char *what, double share);
    const void *work;
    double due;
    bool shown;
} current;

void ts_progress_set_handler(void (*handler)(const char *what, double share)) {
    current.handler = handler;
}

void ts_progress(const void *work, const char *what, double share) {
    if (!current.handler || (work && current.work && work != current.work))
        return;
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    double now = (double)clock.tv_sec + 1e-9 * (double)clock.tv_nsec;
    if (!work || share >= 1) {
        if (current.shown)
            current.handler(NULL, 1);
        current.work = NULL;
        current.shown = false;
    } else if (!current.work) {
        current.work = work;
        current.due = now + FIRST_SECONDS;
    } else if (now >= current.due) {
        current.handler(what, share);
        current.shown = true;
        current.due = now + NEXT_SECONDS;
    }
}
