#include "io/foreign.h"

#include <string.h>
#include <strings.h>

#define READABLE "tshell reads HDF5, npy, npz and ONNX"
#define KNOWN(magic, what) \
    { magic, sizeof(magic) - 1, what }

static const struct {
    const char *magic;
    size_t length;
    const char *what;
} known[] = {
    KNOWN("version https://git-lfs",
          "a Git LFS pointer, not the file itself: fetch it with git lfs pull"),
    KNOWN("\037\213", "compressed with gzip: unpack it first"),
    KNOWN("\050\265\057\375", "compressed with zstd: unpack it first"),
    KNOWN("\3757zXZ", "compressed with xz: unpack it first"),
    KNOWN("BZh", "compressed with bzip2: unpack it first"),
    KNOWN("CDF\1", "a classic netCDF file, and " READABLE),
    KNOWN("CDF\2", "a classic netCDF file, and " READABLE),
    KNOWN("CDF\5", "a classic netCDF file, and " READABLE),
    KNOWN("GRIB", "a GRIB file, and " READABLE),
    KNOWN("\016\003\023\001", "an HDF4 file: convert it with h4toh5"),
    KNOWN("MATLAB 5.0", "an old MATLAB file: save it with -v7.3"),
    KNOWN("\211PNG", "a PNG image, and " READABLE),
    KNOWN("\377\330\377", "a JPEG image, and " READABLE),
    KNOWN("RIFF", "a sound or video file, and " READABLE),
    KNOWN("\200\002", "a Python pickle, which cannot be read without running its code"),
    KNOWN("\200\003", "a Python pickle, which cannot be read without running its code"),
    KNOWN("\200\004", "a Python pickle, which cannot be read without running its code"),
    KNOWN("\200\005", "a Python pickle, which cannot be read without running its code"),
};

static bool is_text(const ts_file_head *head) {
    for (size_t i = 0; i < head->size; i++)
        if (head->bytes[i] < ' ' && (!head->bytes[i] || !strchr("\t\n\r\f", head->bytes[i])))
            return false;
    return true;
}

static bool is_signature_cut(const ts_file_head *head) {
    static const char *const signatures[] = {"\211HDF\r\n\032\n", "\223NUMPY", "PK\3\4", "\010"};
    for (int i = 0; i < TS_COUNT(signatures); i++)
        if (head->size <= strlen(signatures[i]) &&
            memcmp(head->bytes, signatures[i], head->size) == 0)
            return true;
    return false;
}

static const char *describe(const ts_file_head *head) {
    const char *text = (const char *)head->bytes;
    for (int i = 0; i < TS_COUNT(known); i++)
        if (head->size >= known[i].length && memcmp(text, known[i].magic, known[i].length) == 0)
            return known[i].what;
    if (is_signature_cut(head))
        return "cut off: copy or download it again";
    if (!is_text(head))
        return "of an unknown kind: " READABLE;
    if (strcasestr(text, "<!doctype html") || strcasestr(text, "<html"))
        return "an HTML page, not the file itself: download it again, by its raw link";
    return "plain text, and " READABLE;
}

void ts_explain_foreign(const ts_file_head *head) {
    ts_error_set("the file is %s", describe(head));
}
