#include "io/helper/process.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "io/helper/inside.h"
#include "io/store/file.h"

// Large enough that a stream of elements seldom waits for the other side.
enum { SOCKET_BYTES = 4 << 20 };

// In a build tree, the modules are one folder further down than the programs.
static ts_status find_program(const char *name, ts_path module, ts_path *program) {
    const char *folder = dirname(module.text);
    *program = ts_path_format("%s/%s", folder, name);
    if (access(program->text, X_OK))
        *program = ts_path_format("%s/../%s", folder, name);
    if (access(program->text, X_OK))
        return ts_fail("the program %s is missing from %s: tshell is not fully installed", name,
                       folder);
    return TS_OK;
}

// It gets a process group of its own, so that signals from the terminal are tshell's to handle.
// What it prints when it crashes is of no use to anyone.
static int spawn(pid_t *id, char *program, char *module, int socket) {
    posix_spawn_file_actions_t files;
    posix_spawnattr_t settings;
    sigset_t none;
    sigemptyset(&none);
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, socket, TS_HELPER_SOCKET);
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        posix_spawn_file_actions_addopen(&files, stream, "/dev/null", O_RDWR, 0);
    posix_spawnattr_init(&settings);
    posix_spawnattr_setflags(&settings, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    posix_spawnattr_setsigmask(&settings, &none);
    int result =
        posix_spawn(id, program, &files, &settings, (char *[]){program, module, NULL}, environ);
    posix_spawnattr_destroy(&settings);
    posix_spawn_file_actions_destroy(&files);
    return result;
}

ts_status ts_process_start(const char *name, const ts_module *module, pid_t *id,
                           ts_channel *channel) {
    ts_path program, module_path;
    int ends[2];
    TS_TRY(ts_module_find(module, module_path.text));
    TS_TRY(find_program(name, module_path, &program));
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return ts_file_fail_system();
    for (int i = 0; i < 2; i++)
        setsockopt(ends[i], SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BYTES}, sizeof(int));
    int result = spawn(id, program.text, module_path.text, ends[1]);
    close(ends[1]);
    if (result) {
        close(ends[0]);
        *id = 0;
        ts_mishap_add();
        return ts_fail("cannot start %s: %s", program.text, strerror(result));
    }
    ts_channel_start(channel, ends[0]);
    return TS_OK;
}

int ts_process_stop(pid_t id, const ts_channel *channel) {
    int status = 0;
    // One that has hung up is ending, and would lose its own status to another signal.
    if (channel->state != TS_CHANNEL_HUNG_UP)
        kill(id, SIGKILL);
    while (waitpid(id, &status, 0) < 0 && errno == EINTR)
        continue;
    return status;
}

bool ts_process_has_looped(int status) {
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGPROF;
}
