#include "io/store/bucket/lease.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "io/store/stamp.h"

enum { USUAL_SECONDS = 30, MOST_SECONDS = 3600, RENEWALS = 6, LONGEST_POLL_MS = 1000 };

// The object's mark is "FORMAT-SECONDS-LEFTOVERS-HOLDER-RENEWAL", and so are its bytes, so that
// each renewal has a new ETag.
enum { FORMAT = 1 };

struct ts_lease {
    char *url;
    ts_unique_word holder;
    long seconds, renewals;
    ts_leftovers leftovers;
    ts_header_value version;
    double renewed_at;
    bool is_lost, is_ending;
    pthread_mutex_t turn;
    pthread_cond_t has_news;
    pthread_t thread;
};

// It goes on while the machine sleeps.
static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static long chosen_seconds(void) {
    const char *chosen = getenv("TSHELL_BUCKET_LOCK_SECONDS");
    long seconds = chosen ? strtol(chosen, NULL, 10) : 0;
    return seconds < 1 ? USUAL_SECONDS : TS_MIN(seconds, MOST_SECONDS);
}

static ts_header_value mark_of(const ts_lease *l) {
    ts_header_value mark;
    snprintf(mark.text, sizeof mark.text, "%d-%ld-%d-%s-%ld", FORMAT, l->seconds, (int)l->leftovers,
             l->holder.text, l->renewals);
    return mark;
}

// On the condition that the object has the version that the lease knows.
static ts_status put_lease(ts_lease *l) {
    l->renewals++;
    ts_header_value mark = mark_of(l);
    ts_object_write write = {l->url, l->version.text, mark.text, .is_urgent = true};
    double sent_at = seconds_now();
    TS_TRY(ts_object_put(&write, (ts_bytes){mark.text, strlen(mark.text)}));
    l->version = write.version;
    l->renewed_at = sent_at;
    return TS_OK;
}

static ts_status fail_lost(void) {
    return ts_fail("another writer has taken over, since this one was silent for too long");
}

// With the lease's own turn. A renewal whose answer was lost has left another version, but ours.
static ts_status renew(ts_lease *l) {
    if (l->is_lost)
        return fail_lost();
    if (put_lease(l) == TS_OK)
        return TS_OK;
    if (ts_error_last_code() != TS_ERROR_CHANGED)
        return TS_FAILED;
    ts_object_facts facts;
    TS_TRY(ts_object_look(l->url, &facts));
    l->is_lost = !strstr(facts.mark.text, l->holder.text);
    l->version = facts.version;
    return l->is_lost ? fail_lost() : put_lease(l);
}

static void *keep_renewing(void *lease) {
    ts_lease *l = lease;
    ts_interrupt_mask(true);
    pthread_mutex_lock(&l->turn);
    while (!l->is_ending && !l->is_lost) {
        int64_t due = ts_clock_now() + l->seconds * 1000000000 / RENEWALS;
        struct timespec until = {due / 1000000000, due % 1000000000};
        if (pthread_cond_timedwait(&l->has_news, &l->turn, &until) && !l->is_ending)
            renew(l);
    }
    pthread_mutex_unlock(&l->turn);
    return NULL;
}

// Signals are for the thread that may be waiting for a key.
static ts_status start_renewing(ts_lease *l) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int result = pthread_create(&l->thread, NULL, keep_renewing, l);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result ? ts_fail("cannot start a thread: %s", strerror(result)) : TS_OK;
}

// Times have whole seconds, so it has one more.
static bool has_run_out(const ts_object_facts *facts, ts_leftovers *leftovers) {
    char *at = NULL;
    long format = strtol(facts->mark.text, &at, 10), seconds = USUAL_SECONDS;
    *leftovers = TS_LEFT_DRAFTS;
    if (format == FORMAT && *at == '-')
        seconds = strtol(at + 1, &at, 10);
    if (format == FORMAT && *at == '-' && strtol(at + 1, NULL, 10) == TS_LEFT_NEW_STORE)
        *leftovers = TS_LEFT_NEW_STORE;
    return facts->now - facts->modified > TS_MIN(seconds, MOST_SECONDS) + 1;
}

ts_status ts_lease_is_held(const char *url, bool *is_held) {
    ts_object_facts facts;
    TS_TRY(ts_object_look(url, &facts));
    *is_held = *facts.version.text && !has_run_out(&facts, &(ts_leftovers){0});
    return TS_OK;
}

// Until there is no object, or one that has run out. The lease then knows its version.
static ts_status wait_until_free(ts_lease *l, ts_leftovers *found, double began_at) {
    bool has_told = seconds_now() - began_at > 5;
    for (long ms = 20;; ms = TS_MIN(2 * ms, LONGEST_POLL_MS)) {
        ts_object_facts facts;
        TS_TRY(ts_object_look(l->url, &facts));
        l->version = facts.version;
        *found = TS_LEFT_NOTHING;
        if (!*facts.version.text || has_run_out(&facts, found))
            return TS_OK;
        if (!has_told && seconds_now() - began_at > 5) {
            ts_notice("waiting for another writer, which holds %s", l->url);
            has_told = true;
        }
        for (long left = ms; left > 0 && !ts_interrupt_pending(); left -= 20)
            nanosleep(&(struct timespec){0, 20000000}, NULL);
        TS_TRY(ts_interrupt_check());
    }
}

static ts_status acquire(ts_lease *l, ts_leftovers *found) {
    double began_at = seconds_now();
    for (*found = TS_LEFT_NOTHING;;) {
        l->leftovers = TS_MAX(*found, TS_LEFT_DRAFTS);
        ts_status status = put_lease(l);
        if (status == TS_OK || ts_error_last_code() != TS_ERROR_CHANGED)
            return status;
        TS_TRY(wait_until_free(l, found, began_at));
    }
}

ts_lease *ts_lease_take(const char *url, ts_leftovers *found) {
    ts_lease *l = ts_heap_zeros(1, sizeof *l);
    if (!l)
        return NULL;
    *l = (ts_lease){ts_heap_format("%s", url), ts_unique_word_new(), chosen_seconds(),
                    .turn = PTHREAD_MUTEX_INITIALIZER, .has_news = PTHREAD_COND_INITIALIZER};
    if (l->url && acquire(l, found) == TS_OK && start_renewing(l) == TS_OK)
        return l;
    free(l->url);
    free(l);
    return NULL;
}

ts_status ts_lease_declare(ts_lease *l, ts_leftovers leftovers) {
    pthread_mutex_lock(&l->turn);
    bool is_news = l->leftovers != leftovers;
    l->leftovers = leftovers;
    ts_status status = is_news ? renew(l) : TS_OK;
    pthread_mutex_unlock(&l->turn);
    return status;
}

ts_status ts_lease_require(ts_lease *l) {
    pthread_mutex_lock(&l->turn);
    bool is_fresh = !l->is_lost && seconds_now() - l->renewed_at < (double)l->seconds / 2;
    ts_status status = is_fresh ? TS_OK : renew(l);
    pthread_mutex_unlock(&l->turn);
    return status;
}

ts_status ts_lease_verify(ts_lease *l) {
    TS_TRY(ts_lease_require(l));
    ts_object_facts facts;
    TS_TRY(ts_object_look(l->url, &facts));
    if (strstr(facts.mark.text, l->holder.text))
        return TS_OK;
    pthread_mutex_lock(&l->turn);
    l->is_lost = true;
    pthread_mutex_unlock(&l->turn);
    return ts_fail("another writer has the same turn: the service may ignore conditional requests");
}

void ts_lease_end(ts_lease *l, bool is_tidy) {
    if (!l)
        return;
    pthread_mutex_lock(&l->turn);
    l->is_ending = true;
    pthread_cond_signal(&l->has_news);
    pthread_mutex_unlock(&l->turn);
    pthread_join(l->thread, NULL);
    if (is_tidy && ts_lease_require(l) == TS_OK)
        ts_object_delete(l->url);
    free(l->url);
    free(l);
}
