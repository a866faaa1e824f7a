// The folders of the files that tshell keeps for a user: the history, and compiled kernels.
#ifndef TS_FOLDERS_H
#define TS_FOLDERS_H

#include <string.h>
#include <sys/stat.h>

// Makes those above the path that are missing, for the user alone. A failure shows when the file is
// opened.
static inline void ts_make_private_folders(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

#endif
