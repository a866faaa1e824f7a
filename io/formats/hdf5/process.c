#include "io/formats/hdf5/process.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/heap.h"
#include "io/formats/hdf5/protocol.h"
#include "io/store/file.h"

// Large enough that a stream of elements seldom waits for the other side.
enum { SOCKET_BYTES = 4 << 20 };

// The helper is installed beside the modules. In a build tree, those are one folder further down.
static ts_status find_helper(ts_path *program, ts_path *modules) {
    static const char marker = 0;
    Dl_info info;
    if (!dladdr(&marker, &info))
        return ts_fail("cannot tell where the hdf5 module is");
    ts_path own = ts_path_format("%s", info.dli_fname);
    *modules = ts_path_format("%s", dirname(own.text));
    *program = ts_path_format("%s/" H5_HELPER_NAME, modules->text);
    if (access(program->text, X_OK))
        *program = ts_path_format("%s/../" H5_HELPER_NAME, modules->text);
    if (access(program->text, X_OK))
        return ts_fail("the program " H5_HELPER_NAME
                       " is missing from %s: tshell is not fully installed",
                       modules->text);
    return TS_OK;
}

// It gets a process group of its own, so that signals from the terminal are tshell's to handle.
// What it prints when it crashes is of no use to anyone.
static int spawn(pid_t *id, char *program, char *modules, int socket) {
    posix_spawn_file_actions_t files;
    posix_spawnattr_t settings;
    sigset_t none;
    sigemptyset(&none);
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, socket, H5_SOCKET);
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        posix_spawn_file_actions_addopen(&files, stream, "/dev/null", O_RDWR, 0);
    posix_spawnattr_init(&settings);
    posix_spawnattr_setflags(&settings, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    posix_spawnattr_setsigmask(&settings, &none);
    int result =
        posix_spawn(id, program, &files, &settings, (char *[]){program, modules, NULL}, environ);
    posix_spawnattr_destroy(&settings);
    posix_spawn_file_actions_destroy(&files);
    return result;
}

ts_status h5_process_start(h5_process *p) {
    ts_path program, modules;
    int ends[2];
    if (p->id)
        return TS_OK;
    TS_TRY(find_helper(&program, &modules));
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return ts_file_fail_system();
    for (int i = 0; i < 2; i++)
        setsockopt(ends[i], SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BYTES}, sizeof(int));
    int result = spawn(&p->id, program.text, modules.text, ends[1]);
    close(ends[1]);
    if (result) {
        close(ends[0]);
        p->id = 0;
        ts_mishap_add();
        return ts_fail("cannot start %s: %s", program.text, strerror(result));
    }
    if (p->generation++ > 0)
        close(p->channel.socket);
    h5_channel_start(&p->channel, ends[0]);
    return TS_OK;
}

int h5_process_stop(h5_process *p) {
    int status = 0;
    if (p->id) {
        // One that has hung up is ending, and would lose its own status to another signal.
        if (p->channel.state != H5_HUNG_UP)
            kill(p->id, SIGKILL);
        while (waitpid(p->id, &status, 0) < 0 && errno == EINTR)
            continue;
    }
    p->id = 0;
    while (p->lent_count > 0)
        ts_blob_release(p->lent[--p->lent_count].blob);
    return status;
}

int64_t h5_process_lend(h5_process *p, ts_blob *blob) {
    h5_lent_blob *lent = TS_APPEND(p->lent, p->lent_count);
    if (!lent)
        return -1;
    *lent = (h5_lent_blob){++p->last_number, ts_blob_retain(blob)};
    return lent->number;
}

// The newest are the likeliest.
static int place_of(const h5_process *p, int64_t number) {
    int place = p->lent_count - 1;
    while (place >= 0 && p->lent[place].number != number)
        place--;
    return place;
}

ts_blob *h5_process_find(const h5_process *p, int64_t number) {
    int place = place_of(p, number);
    return place < 0 ? NULL : p->lent[place].blob;
}

void h5_process_take_back(h5_process *p, int64_t number) {
    int place = place_of(p, number);
    if (place < 0)
        return;
    ts_blob_release(p->lent[place].blob);
    p->lent[place] = p->lent[--p->lent_count];
}
