// Who may read and write a file. What is written for a file, or in its stead, gets the same.
#ifndef TS_ACCESS_H
#define TS_ACCESS_H

#include <sys/types.h>

#include "io/store/file.h"

typedef struct {
    bool is_known; // if not, the umask decides
    uid_t owner;
    gid_t group;
    mode_t mode;
    size_t list_size;
    char list[1024]; // the POSIX access control list
} ts_access;

// Unknown if nothing is there.
ts_access ts_access_of(const char *path);

// As far as the user may, and never so that more people can read.
void ts_access_apply(const ts_access *access, int descriptor);

// Each makes what must not exist yet. The first gives a descriptor for reading and writing, or -1
// with errno set.
int ts_access_create_file(const ts_access *access, const char *path);
ts_status ts_access_create_folder(const ts_access *access, const char *path);

// Makes the folders above a path that are missing. The first `known` bytes name one that is not.
ts_status ts_access_create_parents(const ts_access *access, const char *path, size_t known);

#endif
