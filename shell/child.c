// A second tshell that runs a notebook's cells, so that all that it prints can be kept, and its end
// is not ours.
#include <errno.h>
#include <fcntl.h>
#include <lauxlib.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "shell/host.h"

enum { CONTROL = 3, MOST_WORDS = 32, MOST_WATCHED = 16, SPARE = 64, PIECE = 1 << 16 };

static volatile sig_atomic_t child, interrupted;

static void pass_on(int signal) {
    int saved = errno;
    interrupted = true;
    if (child > 0)
        kill(-child, signal);
    errno = saved;
}

// The child's ends become its descriptors 1, 2 and 3. It has a process group of its own, so that it
// gets Ctrl-C once, and from us; and it holds that back until it is ready.
_Noreturn static void become_child(int (*ends)[2], const char **words) {
    sigset_t held;
    sigemptyset(&held);
    sigaddset(&held, SIGINT);
    sigprocmask(SIG_BLOCK, &held, NULL);
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    dup2(nothing, STDIN_FILENO);
    for (int i = 0; i < CONTROL; i++)
        ends[i][1] = fcntl(ends[i][1], F_DUPFD_CLOEXEC, SPARE);
    for (int i = 0; i < CONTROL; i++)
        dup2(ends[i][1], i + 1);
    unsetenv("COLUMNS");
    execv("/proc/self/exe", (char **)words);
    _exit(127);
}

// child_start(word...): descriptors for its output, its errors and its control
static int child_start(lua_State *L) {
    const char *words[MOST_WORDS + 2] = {"tshell"};
    for (int i = 1; i <= lua_gettop(L) && i <= MOST_WORDS; i++)
        words[i] = luaL_checkstring(L, i);
    int ends[CONTROL][2];
    sigaction(SIGINT, &(struct sigaction){.sa_handler = pass_on, .sa_flags = SA_RESTART}, NULL);
    if (pipe2(ends[0], O_CLOEXEC) || pipe2(ends[1], O_CLOEXEC) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends[2]) || (child = fork()) < 0)
        return luaL_error(L, "cannot start a process: %s", strerror(errno));
    if (child == 0)
        become_child(ends, words);
    for (int i = 0; i < CONTROL; i++) {
        close(ends[i][1]);
        lua_pushinteger(L, ends[i][0]);
    }
    return CONTROL;
}

// child_ready(): in the child, its control's descriptor
static int child_ready(lua_State *L) {
    sigset_t held;
    sigemptyset(&held);
    sigaddset(&held, SIGINT);
    sigprocmask(SIG_UNBLOCK, &held, NULL);
    if (fcntl(CONTROL, F_SETFD, FD_CLOEXEC))
        return luaL_error(L, "only tshell itself starts this");
    lua_pushinteger(L, CONTROL);
    return 1;
}

// child_signal(for good)
static int child_signal(lua_State *L) {
    pass_on(lua_toboolean(L, 1) ? SIGKILL : SIGINT);
    return 0;
}

// child_interrupted(): whether it has ever been sent Ctrl-C, which does nothing between requests
static int child_interrupted(lua_State *L) {
    lua_pushboolean(L, interrupted);
    return 1;
}

// child_wait(): its exit status, or nil and what killed it
static int child_wait(lua_State *L) {
    int status = 0;
    while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    child = 0;
    WIFSIGNALED(status) ? lua_pushnil(L) : lua_pushinteger(L, WEXITSTATUS(status));
    lua_pushstring(L, WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : NULL);
    return 2;
}

// wait_for(milliseconds, descriptor...)
static int wait_for(lua_State *L) {
    struct pollfd watched[MOST_WATCHED];
    int count = TS_MIN(lua_gettop(L) - 1, MOST_WATCHED);
    for (int i = 0; i < count; i++)
        watched[i] = (struct pollfd){(int)luaL_checkinteger(L, i + 2), POLLIN, 0};
    poll(watched, (nfds_t)count, (int)luaL_checkinteger(L, 1));
    return 0;
}

// receive(descriptor): what has come, which may be ""; or nil at the end
static int receive(lua_State *L) {
    struct pollfd ready = {(int)luaL_checkinteger(L, 1), POLLIN, 0};
    luaL_Buffer buffer;
    char *room = luaL_buffinitsize(L, &buffer, PIECE);
    ssize_t count = poll(&ready, 1, 0) > 0 ? read(ready.fd, room, PIECE) : -2;
    if (count == 0 || (count == -1 && errno != EINTR))
        return 0;
    luaL_pushresultsize(&buffer, (size_t)TS_MAX(count, 0));
    return 1;
}

// send(descriptor, bytes). The other side's end is seen when it is read.
static int send_all(lua_State *L) {
    size_t size;
    const char *bytes = luaL_checklstring(L, 2, &size);
    while (size > 0) {
        ssize_t count = send((int)luaL_checkinteger(L, 1), bytes, size, MSG_NOSIGNAL);
        if (count < 0 && errno != EINTR)
            break;
        bytes += TS_MAX(count, 0);
        size -= (size_t)TS_MAX(count, 0);
    }
    return 0;
}

// program_path()
static int program_path(lua_State *L) {
    char path[4096];
    ssize_t length = readlink("/proc/self/exe", path, sizeof path);
    lua_pushlstring(L, path, (size_t)TS_MAX(length, 0));
    return 1;
}

void tsh_open_child(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"child_start", child_start},   {"child_ready", child_ready},
        {"child_signal", child_signal}, {"child_interrupted", child_interrupted},
        {"child_wait", child_wait},     {"wait_for", wait_for},
        {"receive", receive},           {"send", send_all},
        {"program_path", program_path}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
