// Waiting for a mutex that another thread may hold for long.
#ifndef TS_API_TURN_H
#define TS_API_TURN_H

#include <pthread.h>
#include <time.h>

#include "base/interrupt.h"

// Locks it, unless this thread is interrupted first.
static inline ts_status ts_api_take_turn(pthread_mutex_t *turn) {
    enum { LOOK_NANOSECONDS = 20 * 1000 * 1000, SECOND_NANOSECONDS = 1000 * 1000 * 1000 };
    if (pthread_mutex_trylock(turn) == 0)
        return TS_OK;
    for (;;) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += LOOK_NANOSECONDS;
        until.tv_sec += until.tv_nsec / SECOND_NANOSECONDS;
        until.tv_nsec %= SECOND_NANOSECONDS;
        if (pthread_mutex_timedlock(turn, &until) == 0)
            return TS_OK;
        TS_TRY(ts_interrupt_check());
    }
}

#endif
