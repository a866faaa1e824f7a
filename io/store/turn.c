#include "io/store/turn.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "io/store/access.h"
#include "io/store/stamp.h"

static const double SECONDS_BEFORE_NOTICE = 2, SECONDS_IN_DOUBT = 1, SECONDS_FOR_OTHERS = 10;

// Of the whole process, since a shell inside Python may end on one thread what it began on another.
static ts_turn *held;
static pthread_mutex_t held_lock = PTHREAD_MUTEX_INITIALIZER;

static bool is_held_here(const char *path) {
    pthread_mutex_lock(&held_lock);
    const ts_turn *turn = held;
    while (turn && !ts_file_is_at(turn->descriptor, path))
        turn = turn->next;
    pthread_mutex_unlock(&held_lock);
    return turn != NULL;
}

typedef struct {
    int32_t process;
    char host[HOST_NAME_MAX + 1];
} holder;

static holder this_holder(void) {
    holder own;
    memset(&own, 0, sizeof own);
    own.process = getpid();
    gethostname(own.host, HOST_NAME_MAX);
    return own;
}

static ts_turn_outcome judge_holder(int descriptor) {
    holder own = this_holder(), named;
    if (pread(descriptor, &named, sizeof named, 0) != sizeof named || named.process <= 0 ||
        memcmp(named.host, own.host, sizeof own.host) != 0)
        return TS_TURN_UNKNOWN;
    bool has_ended = kill(named.process, 0) != 0 && errno == ESRCH;
    return has_ended ? TS_TURN_TAKEN : TS_TURN_BUSY;
}

static ts_turn_outcome lock(int descriptor, bool is_new, bool if_unknown) {
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0)
        return TS_TURN_TAKEN;
    if (errno == EWOULDBLOCK || errno == EINTR)
        return TS_TURN_BUSY;
    ts_turn_outcome outcome = is_new ? TS_TURN_TAKEN : judge_holder(descriptor);
    if (outcome == TS_TURN_BUSY || (outcome == TS_TURN_UNKNOWN && !if_unknown))
        return outcome;
    holder own = this_holder();
    return ts_file_write(descriptor, 0, &own, sizeof own) ? TS_TURN_FAILED : TS_TURN_TAKEN;
}

// NFS locks only what is open for writing. Elsewhere, another user's file can be locked as it is.
static int open_existing(const char *path) {
    int flags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, descriptor = open(path, O_RDWR | flags);
    return descriptor < 0 && errno == EACCES ? open(path, O_RDONLY | flags) : descriptor;
}

ts_turn_outcome ts_turn_try(ts_turn *turn, const ts_place *place, bool if_unknown) {
    turn->path = ts_place_side(place, "lock");
    const char *path = turn->path.text;
    if (is_held_here(path))
        return TS_TURN_BUSY;
    ts_access access = ts_access_of(ts_place_target(place).text);
    int descriptor = ts_access_create_file(&access, path);
    bool is_new = descriptor >= 0;
    if (!is_new && errno == EEXIST) {
        descriptor = open_existing(path);
        if (descriptor < 0 && errno == ENOENT)
            return TS_TURN_BUSY;
    }
    if (descriptor < 0) {
        bool is_denied = errno == EACCES;
        ts_file_fail_system();
        if (is_denied)
            ts_error_prefix("cannot write in %s", place->folder);
        return TS_TURN_FAILED;
    }
    ts_turn_outcome outcome = lock(descriptor, is_new, if_unknown);
    // A holder removes the file at the end, so this may be the lock of one that is gone.
    if (outcome == TS_TURN_TAKEN && !ts_file_is_at(descriptor, path))
        outcome = TS_TURN_BUSY;
    if (outcome == TS_TURN_FAILED && is_new)
        unlink(path);
    if (outcome != TS_TURN_TAKEN) {
        close(descriptor);
        return outcome;
    }
    turn->is_held = true;
    turn->descriptor = descriptor;
    pthread_mutex_lock(&held_lock);
    turn->next = held;
    held = turn;
    pthread_mutex_unlock(&held_lock);
    return TS_TURN_TAKEN;
}

ts_status ts_turn_take(ts_turn *turn, const ts_place *place) {
    if (is_held_here(ts_place_side(place, "lock").text))
        return ts_fail("this program is writing it already");
    double waited = 0, doubt_began = 0;
    bool has_told = false;
    for (;;) {
        ts_turn_outcome outcome = ts_turn_try(turn, place, waited - doubt_began > SECONDS_IN_DOUBT);
        if (outcome == TS_TURN_TAKEN)
            return TS_OK;
        if (outcome == TS_TURN_BUSY)
            doubt_began = waited;
        // Another user's file cannot be opened in the moment before it gets its permissions.
        if (outcome == TS_TURN_FAILED &&
            (!ts_path_exists(turn->path.text) || waited - doubt_began > SECONDS_IN_DOUBT))
            return TS_FAILED;
        if (waited > SECONDS_BEFORE_NOTICE && !has_told) {
            ts_notice("%s is being written by another process: waiting for it",
                      ts_place_target(place).text);
            has_told = true;
        }
        TS_TRY(ts_pause(&waited));
    }
}

// If its folder has been replaced, the name may be another writer's by now.
static void remove_lock(const ts_turn *turn) {
    if (ts_file_is_at(turn->descriptor, turn->path.text))
        unlink(turn->path.text);
}

void ts_turn_end(ts_turn *turn) {
    if (!turn->is_held)
        return;
    pthread_mutex_lock(&held_lock);
    ts_turn **link = &held;
    while (*link && *link != turn)
        link = &(*link)->next;
    if (*link)
        *link = turn->next;
    pthread_mutex_unlock(&held_lock);
    remove_lock(turn);
    close(turn->descriptor);
    turn->is_held = false;
}

void ts_turn_end_process(int number) {
    // The signal may have come while the list is being changed. The next save then clears up.
    if (pthread_mutex_trylock(&held_lock) == 0) {
        for (const ts_turn *turn = held; turn; turn = turn->next)
            remove_lock(turn);
        pthread_mutex_unlock(&held_lock);
    }
    signal(number, SIG_DFL);
    raise(number);
}

double ts_turn_seconds_for_others(void) {
    const char *chosen = getenv("TSHELL_LOCK_SECONDS");
    return chosen && *chosen ? strtod(chosen, NULL) : SECONDS_FOR_OTHERS;
}

// Any other failure of flock means that the file system has no locks.
ts_status ts_turn_lock_target(int descriptor, int kind, bool waits) {
    double waited = 0;
    while (flock(descriptor, kind | LOCK_NB) != 0 && (errno == EWOULDBLOCK || errno == EINTR)) {
        if (!waits || waited >= ts_turn_seconds_for_others())
            return ts_fail("another program has the file open and locked: close it there first");
        TS_TRY(ts_pause(&waited));
    }
    return TS_OK;
}
