// Many requests in flight. A request mostly waits, so their number has nothing to do with the
// number of cores, and each gets a thread of its own for as long as the work lasts.
#ifndef TS_FLIGHT_H
#define TS_FLIGHT_H

#include <stdint.h>

#include "base/error.h"

// How many requests the process has in flight at most: TSHELL_REQUESTS, or 64.
int ts_flight_limit(void);

typedef ts_status (*ts_flight_fn)(void *context, int64_t number);

// Calls `work` with each number below `count`, many at once: fewer where each holds so many
// `bytes` that memory would suffer. After a failure no more are begun.
ts_status ts_in_flight(int64_t count, int64_t bytes, ts_flight_fn work, void *context);

// The same, but the caller goes on meanwhile. It must then wait, which gives the outcome and frees
// the flight.
typedef struct ts_flight ts_flight;
ts_flight *ts_flight_start(int64_t count, ts_flight_fn work, void *context);
ts_status ts_flight_wait(ts_flight *f);

#endif
