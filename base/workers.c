// A pool of threads that is quick on a quiet machine, and harmless on a busy one.
//
// A pool with barriers runs at the pace of its slowest thread. Beside other programs that is one
// which has no core at the moment, and each loop of microseconds then takes milliseconds. Here a
// worker is only invited. If it has not come by the time the caller has done all the work, the
// invitation is withdrawn. Each worker has a state, which both sides change atomically:
//
//   ASLEEP --caller--> INVITED --worker--> WORKING --caller, tired of spinning--> AWAITED
//     ^                 ^   |                 |                                      |
//   worker         caller   caller          worker                                 worker
//     |                 |   v                 |                                      |
//     +---------------- IDLE <----------------+--------------------------------------+
//
// That leaves the worker which loses its core in the middle of a piece, and must be waited for. So
// each worker keeps an account: time on a core is its credit, and time for which it was pushed off
// counts several times against it. In debt it rests, which leaves the core to whoever wanted it,
// and the caller goes on alone. A hiccup on a quiet machine is paid from the credit.
#include "base/workers.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/module.h"

// Times are in nanoseconds.
enum {
    BUSY_WAIT = 20 * TS_MICROSECOND,   // after this, a waiting thread offers its core to others,
    AWAKE_WAIT = 400 * TS_MICROSECOND, // and after this it sleeps
    LONG_GAP = 500 * TS_MICROSECOND,   // between two looks at the clock: was the core taken away?

    MOST_CREDIT = 40 * TS_MILLISECOND,
    LOSS_WEIGHT = 4,
    REST_PER_DEBT = 5,
    LONGEST_REST = 250 * TS_MILLISECOND,
};

typedef enum { IDLE, ASLEEP, INVITED, WORKING, AWAITED } worker_state;

typedef struct {
    _Alignas(64) _Atomic worker_state state;
    void (*body)(void *context, int thread);
    void *context;
    atomic_int callers_core;
    sem_t wake, done;
} worker;

// Entry 0 stands for the caller, and is not used.
static worker workers[TS_MAX_THREADS];
static int started = 1;
static bool cannot_start;
static _Alignas(64) atomic_uint ways_made;
static _Alignas(64)
    atomic_bool is_taken; // by a caller. Any other works alone, since the cores are in use.

// Waits a little for the state to change from `state`.
static void spin(const worker *w, worker_state state, int64_t waited) {
    if (waited > BUSY_WAIT)
        sched_yield();
    for (int i = 0; i < 16 && atomic_load_explicit(&w->state, memory_order_relaxed) == state; i++) {
#if defined __x86_64__
        __builtin_ia32_pause();
#elif defined __aarch64__
        __asm__ volatile("isb");
#endif
    }
}

static bool change_state(worker *w, worker_state from, worker_state to) {
    return w->state == from && atomic_compare_exchange_strong(&w->state, &from, to);
}

static void sleep_on(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0) // a signal came
        continue;
}

// The worker's side.

typedef struct {
    int64_t time, time_on_core;
    long preemptions;
} usage;

typedef struct {
    usage settled; // up to which the credit has been worked out
    int64_t credit;
} account;

static usage read_usage(void) {
    struct rusage counts;
    getrusage(RUSAGE_THREAD, &counts);
    return (usage){ts_clock_now(), ts_clock_on_core(), counts.ru_nivcsw};
}

// At most `gap` of the time off the core was lost. None was if the thread left by itself, as it
// does to wait for a disk.
static void settle(account *a, int64_t gap) {
    usage current = read_usage();
    int64_t on_core = current.time_on_core - a->settled.time_on_core;
    int64_t off_core = current.time - a->settled.time - on_core;
    a->credit += on_core;
    if (current.preemptions > a->settled.preemptions)
        a->credit -= LOSS_WEIGHT * TS_MIN(off_core, gap);
    a->credit = TS_MIN(a->credit, MOST_CREDIT);
    a->settled = current;
}

static void rest_if_in_debt(account *a) {
    if (a->credit >= 0)
        return;
    struct timespec rest = {.tv_nsec = TS_MIN(-a->credit * REST_PER_DEBT, LONGEST_REST)};
    nanosleep(&rest, NULL);
    a->credit = 0;
    a->settled = read_usage();
}

// When no core is idle, the kernel wakes a thread on the core of the one that woke it. There it
// could only take turns with the caller.
static void leave_core(int core) {
    cpu_set_t allowed;
    if (sched_getcpu() != core || core < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    cpu_set_t others = allowed;
    CPU_CLR(core, &others);
    if (CPU_COUNT(&others) > 0 && sched_setaffinity(0, sizeof others, &others) == 0)
        sched_setaffinity(0, sizeof allowed, &allowed);
}

static void *serve(void *argument) {
    worker *w = argument;
    account own = {read_usage(), MOST_CREDIT / 4};
    int64_t looked = ts_clock_now();
    int64_t idle_since = looked;
    unsigned ways_seen = ways_made; // when it last began to work, or woke
    for (;;) {
        leave_core(w->callers_core);
        bool works = change_state(w, INVITED, WORKING);
        if (works) {
            ways_seen = ways_made;
            w->body(w->context, (int)(w - workers));
            if (atomic_exchange(&w->state, IDLE) == AWAITED)
                sem_post(&w->done);
        } else {
            spin(w, IDLE, looked - idle_since);
        }

        int64_t before = looked;
        looked = ts_clock_now();
        bool makes_way = ways_seen != ways_made;
        if (looked - before > LONG_GAP) {
            settle(&own, makes_way ? 0 : looked - before);
            rest_if_in_debt(&own);
            looked = ts_clock_now();
        }

        if (works) {
            idle_since = looked;
        } else if ((makes_way || looked - idle_since > AWAKE_WAIT) &&
                   change_state(w, IDLE, ASLEEP)) {
            settle(&own, 0);
            sleep_on(&w->wake);
            ways_seen = ways_made;
            own.settled = read_usage();
            looked = own.settled.time;
            idle_since = looked;
        }
    }
    return NULL;
}

// The caller's side.

// The child of a fork has no threads but the one that forked.
static void forget_workers(void) {
    started = 1;
    is_taken = false;
}

static void prepare_process(void) {
    pthread_atfork(NULL, NULL, forget_workers);
    ts_module_pin_host(); // the workers' code must outlive a host's dlclose
}

// A worker takes only the signals that it causes, such as that of a mapped file which has shrunk.
static int start_worker(worker *w) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_process);
    w->state = IDLE;
    w->callers_core = sched_getcpu();
    sem_init(&w->wake, 0, 0);
    sem_init(&w->done, 0, 0);

    static const int faults[] = {SIGBUS, SIGFPE, SIGILL, SIGSEGV};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (int i = 0; i < TS_COUNT(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, serve, w);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        pthread_detach(thread);
    return error;
}

// Gives how many threads there are, of those that are wanted.
static int start_workers(int wanted) {
    while (started < wanted && !cannot_start) {
        int error = start_worker(&workers[started]);
        if (error) {
            cannot_start = true;
            ts_notice("only %d of %d threads could be started: %s", started, wanted,
                      strerror(error));
        } else {
            started++;
        }
    }
    return TS_MIN(wanted, started);
}

static void dismiss(worker *w) {
    if (change_state(w, INVITED, IDLE) || w->state != WORKING)
        return;
    int64_t start = ts_clock_now();
    for (int64_t waited = 0; w->state == WORKING; waited = ts_clock_now() - start) {
        if (waited > AWAKE_WAIT && change_state(w, WORKING, AWAITED))
            sleep_on(&w->done);
        else
            spin(w, WORKING, 0); // to yield could cost the caller a whole time slice
    }
}

void ts_workers_make_way(void) {
    ways_made++;
}

void ts_workers_run(int threads, void (*body)(void *context, int thread), void *context) {
    if (atomic_exchange(&is_taken, true)) {
        body(context, 0);
        return;
    }
    threads = start_workers(threads);
    int core = sched_getcpu();
    for (int i = 1; i < threads; i++) {
        atomic_store_explicit(&workers[i].callers_core, core, memory_order_relaxed);
        workers[i].body = body;
        workers[i].context = context;
        if (atomic_exchange(&workers[i].state, INVITED) == ASLEEP)
            sem_post(&workers[i].wake);
    }
    body(context, 0);
    for (int i = 1; i < threads; i++)
        dismiss(&workers[i]);
    is_taken = false;
}
