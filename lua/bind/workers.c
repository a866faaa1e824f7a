// Child processes that read ahead, and locks between processes.
//
// A reader is a process and no thread, because reading runs Lua and HDF5, which serve one thread
// each.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lua/bind/io.h"
#include "tensor/heap.h"
#include "tensor/interrupt.h"
#include "tensor/threads.h"

enum { PIPE_BYTES = 1 << 20 };

typedef struct {
    pid_t pid; // 0 in the child
    int pipe;
} worker;

static void end_worker(void *object) {
    worker *w = object;
    if (w->pid > 0 && kill(w->pid, SIGKILL) == 0)
        while (waitpid(w->pid, NULL, 0) < 0 && errno == EINTR)
            continue;
    if (w->pipe >= 0)
        close(w->pipe);
    free(w);
}

static const tsl_handle_kind worker_kind = {"worker", end_worker};

// Other threads are gone, and with them the pool. Nothing of the parent's may be flushed or
// finalised.
_Noreturn static void work(lua_State *L, pid_t parent) {
    ts_residence_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    signal(SIGINT, SIG_IGN);
    ts_threads_set_count(1);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
        lua_pcall(L, 1, 0, 0);
    _exit(0);
}

// worker_start(f): a worker in which f(worker) runs, or nil. The caller has collected its garbage.
static int worker_start(lua_State *L) {
    int ends[2];
    pid_t parent = getpid();
    lua_settop(L, 1);
    worker *w = *tsl_push_handle(L, &worker_kind) = ts_heap_zeros(1, sizeof *w);
    tsl_require(L, w);
    w->pipe = -1;
    if (pipe2(ends, O_CLOEXEC))
        return 0;
    fcntl(ends[0], F_SETPIPE_SZ, PIPE_BYTES);
    pthread_mutex_lock(&ts_residence_lock);
    w->pid = fork();
    w->pipe = ends[w->pid == 0];
    close(ends[w->pid != 0]);
    if (w->pid == 0)
        work(L, parent);
    pthread_mutex_unlock(&ts_residence_lock);
    return w->pid > 0;
}

// worker_pass(worker, x): the child writes its bytes, and the parent reads them. False if the other
// is gone.
static int worker_pass(lua_State *L) {
    const worker *w = *tsl_handle(L, 1, &worker_kind);
    const ts_tensor *x = tsl_dense(L, 2);
    size_t done = 0, size = ts_tensor_bytes(x);
    while (done < size) {
        ssize_t count = w->pid ? read(w->pipe, x->data + done, size - done)
                               : write(w->pipe, x->data + done, size - done);
        if (count == 0 || (count < 0 && errno != EINTR))
            break;
        tsl_check(L, ts_interrupt_check());
        done += count > 0 ? (size_t)count : 0;
    }
    lua_pushboolean(L, done == size);
    return 1;
}

typedef struct {
    int file;
    char path[];
} lock;

static void unlock(void *object) {
    lock *l = object;
    if (l->file >= 0)
        unlink(l->path), close(l->file);
    free(l);
}

// The holder removes the file, so a waiter may get the lock of one that is gone. A file system
// without locks has nobody wait.
static ts_status take(lock *l, bool waits, bool *taken) {
    struct stat own, named;
    int file = open(l->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0)
        return ts_fail("%s: %s", l->path, strerror(errno));
    bool refused = fcntl(file, waits ? F_SETLKW : F_SETLK, &(struct flock){.l_type = F_WRLCK}) &&
                   (errno == EAGAIN || errno == EACCES || errno == EINTR);
    *taken = !refused && !fstat(file, &own) && !stat(l->path, &named) && own.st_ino == named.st_ino;
    if (*taken)
        l->file = file;
    else
        close(file);
    return ts_interrupt_check();
}

// lock_file(path, waits): a lock, which lasts until it is closed or the process ends; or nil
static int lock_file(lua_State *L) {
    static const tsl_handle_kind lock_kind = {"lock", unlock};
    const char *path = tsl_name(L, 1, "the path");
    bool waits = lua_toboolean(L, 2), taken = false;
    lock *l = *tsl_push_handle(L, &lock_kind) = ts_heap_zeros(1, sizeof *l + strlen(path) + 1);
    tsl_require(L, l);
    l->file = -1;
    memcpy(l->path, path, strlen(path));
    do
        tsl_check(L, take(l, waits, &taken));
    while (waits && !taken);
    return taken;
}

void tsl_open_workers(lua_State *L) {
    static const luaL_Reg functions[] = {{"worker_start", worker_start},
                                         {"worker_pass", worker_pass},
                                         {"lock_file", lock_file},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
