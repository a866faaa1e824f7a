#include "io/store/place.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/hash.h"

// A longer name would leave no room for the prefix and the kind.
enum { LONGEST_WHOLE_NAME = 200, KEPT_OF_LONGER = 160 };

// A user may have a working folder whose parents they cannot enter.
static bool resolve(const char *path, char *resolved) {
    return realpath(path, resolved) && ts_path_exists(resolved);
}

ts_status ts_place_find(ts_place *place, const char *path) {
    ts_path whole;
    if (!resolve(path, whole.text))
        whole = ts_path_format("%s", path);
    const char *folder = ".", *name = whole.text;
    char *slash = strrchr(whole.text, '/');
    if (slash) {
        *slash = 0;
        folder = slash == whole.text ? "/" : whole.text;
        name = slash + 1;
    }
    if (strlen(name) >= sizeof place->name) {
        errno = ENAMETOOLONG;
        return ts_file_fail_system();
    }
    TS_TRY(ts_place_inside(place, folder));
    memcpy(place->name, name, strlen(name) + 1);
    return TS_OK;
}

ts_status ts_place_inside(ts_place *place, const char *folder) {
    *place->name = 0;
    if (resolve(folder, place->folder))
        return TS_OK;
    if (access(folder, F_OK))
        return ts_file_fail_system();
    memcpy(place->folder, folder, strlen(folder) + 1); // which the system has taken, so it fits
    return TS_OK;
}

ts_path ts_place_target(const ts_place *place) {
    return ts_path_format("%s/%s", place->folder, place->name);
}

ts_path ts_place_side(const ts_place *place, const char *kind) {
    if (strlen(place->name) <= LONGEST_WHOLE_NAME)
        return ts_path_format("%s/" TS_SIDE_PREFIX "%s.%s", place->folder, place->name, kind);
    return ts_path_format("%s/" TS_SIDE_PREFIX "%.*s%016" PRIx64 ".%s", place->folder,
                          KEPT_OF_LONGER, place->name, ts_hash_text(place->name), kind);
}

bool ts_place_hides(const char *name) {
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
           strstr(name, TS_SIDE_PREFIX) == name;
}

int ts_place_scratch(const ts_place *place) {
    ts_path path = ts_place_side(place, "scratch");
    unlink(path.text);
    int descriptor = open(path.text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (descriptor < 0)
        return ts_file_fail_system();
    unlink(path.text);
    return descriptor;
}
