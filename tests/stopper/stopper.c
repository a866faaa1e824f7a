// Stops a process at one of the calls by which it changes files. It is loaded by LD_PRELOAD.
//
//   STOP_AT     the number of the call, from 1
//   STOP_FROM   if it is set: calls count only once that file exists
//   STOP_BY     a signal's number; "error", for that call to fail; or "full", for a disk that has
//               no room from then on
//   STOP_LACKS  what the file system cannot do: any of "locks", "links", "symbolic" and "exchange"
//
// When it stops, it says so on standard error.
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

static bool lacks(const char *feature, int error) {
    bool is_lacking = strstr(setting("STOP_LACKS"), feature) != NULL;
    if (is_lacking)
        errno = error;
    return is_lacking;
}

static long calls;
static bool is_full;

// Whether this call is to fail.
static bool fails(bool needs_room) {
    if (*setting("STOP_FROM") && access(setting("STOP_FROM"), F_OK) != 0)
        return false;
    const char *how = setting("STOP_BY");
    bool is_due = ++calls == strtol(setting("STOP_AT"), NULL, 10);
    if (is_due)
        fputs("stopped\n", stderr);
    is_full |= is_due && strcmp(how, "full") == 0;
    if (is_due && strtol(how, NULL, 10) > 0)
        raise((int)strtol(how, NULL, 10));
    if (!(is_full && needs_room) && !(is_due && strcmp(how, "error") == 0))
        return false;
    errno = is_full ? ENOSPC : EIO;
    return true;
}

// Writing over old bytes needs no room. A kill may come after a part of a write.
ssize_t pwrite(int file, const void *bytes, size_t size, off_t offset) {
    struct stat info;
    bool grows = fstat(file, &info) != 0 || offset + (off_t)size > info.st_size;
    if (calls + 1 == strtol(setting("STOP_AT"), NULL, 10) && strcmp(setting("STOP_BY"), "9") == 0)
        REAL(pwrite)(file, bytes, size / 2, offset);
    return fails(grows) ? -1 : REAL(pwrite)(file, bytes, size, offset);
}

int ftruncate(int file, off_t size) {
    return fails(false) ? -1 : REAL(ftruncate)(file, size);
}

// What a process wrote outlives it without the disk's help, and the tests are quicker so.
int fsync(int file) {
    (void)file;
    return fails(false) ? -1 : 0;
}

int rename(const char *from, const char *to) {
    return fails(false) ? -1 : REAL(rename)(from, to);
}

int renameat2(int from_folder, const char *from, int to_folder, const char *to, unsigned how) {
    if (lacks("exchange", EINVAL) || fails(false))
        return -1;
    return REAL(renameat2)(from_folder, from, to_folder, to, how);
}

int link(const char *from, const char *to) {
    return lacks("links", EPERM) || fails(true) ? -1 : REAL(link)(from, to);
}

int symlink(const char *text, const char *path) {
    return lacks("symbolic", EPERM) || fails(true) ? -1 : REAL(symlink)(text, path);
}

int unlink(const char *path) {
    return fails(false) ? -1 : REAL(unlink)(path);
}

int remove(const char *path) {
    return fails(false) ? -1 : REAL(remove)(path);
}

int mkdir(const char *path, mode_t mode) {
    return fails(true) ? -1 : REAL(mkdir)(path, mode);
}

int flock(int file, int operation) {
    return lacks("locks", ENOLCK) ? -1 : REAL(flock)(file, operation);
}
