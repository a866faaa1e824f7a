#include "io/engine.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "io/file.h"
#include "io/foreign.h"
#include "io/npy/npy.h"
#include "io/onnx/proto.h"
#include "tensor/module.h"

static bool starts_with(const ts_file_head *head, const char *magic) {
    return head->size >= strlen(magic) && memcmp(head->bytes, magic, strlen(magic)) == 0;
}

// The signature may follow a user block, whose size is a power of two from 512 on.
static bool is_hdf5(const ts_file_head *head) {
    char found[8];
    for (int64_t at = 0; at < head->file_size; at = TS_MAX(2 * at, 512))
        if (pread(head->descriptor, found, 8, at) == 8 &&
            memcmp(found, "\211HDF\r\n\032\n", 8) == 0)
            return true;
    return false;
}

static bool is_npy(const ts_file_head *head) {
    return starts_with(head, TS_NPY_MAGIC);
}

static bool is_npz(const ts_file_head *head) {
    return starts_with(head, "PK\3\4") || starts_with(head, "PK\5\6");
}

static bool is_onnx(const ts_file_head *head) {
    return ts_onnx_probe(head->bytes, head->size);
}

static const ts_format *load_hdf5(void) {
    static ts_module module = {.name = "hdf5", .package = "libhdf5-dev"};
    return ts_module_load(&module);
}

static const ts_format *load_npz(void) {
    static ts_module module = {.name = "npz", .package = "libzip-dev"};
    return ts_module_load(&module);
}

static const ts_format *load_npy(void) {
    static const ts_format format = {ts_npy_open, ts_npy_create};
    return &format;
}

// Formats with a signature at a fixed place come first: another file may lie inside one of them.
static const ts_engine engines[] = {
    {"npy", "NumPy array", TS_HOLDS_TENSOR, ".npy.", is_npy, load_npy},
    {"npz", "NumPy archive", TS_HOLDS_DATASET, ".npz.", is_npz, load_npz},
    {"hdf5", "HDF5 file", TS_HOLDS_DATASET, ".h5.hdf5.he5.", is_hdf5, load_hdf5},
    {"onnx", "ONNX model", TS_HOLDS_MODEL, "", is_onnx, NULL},
};

const ts_engine *ts_engine_named(const char *name) {
    for (int i = 0; i < TS_COUNT(engines); i++)
        if (strcmp(name, engines[i].name) == 0)
            return &engines[i];
    return ts_fail_null("unknown engine '%s' (the engines are: hdf5, npy, npz, onnx)", name);
}

static const ts_engine *recognize(ts_file_head *head) {
    ssize_t got = pread(head->descriptor, head->bytes, sizeof head->bytes - 1, 0);
    if (got < 0)
        return ts_file_fail_system(), NULL;
    head->size = (size_t)got;
    for (int i = 0; i < TS_COUNT(engines); i++)
        if (engines[i].probe(head))
            return &engines[i];
    ts_explain_foreign(head);
    return NULL;
}

const ts_engine *ts_engine_for_reading(const char *path) {
    ts_file_head head = {.path = path};
    head.descriptor = ts_file_open(path, &head.file_size);
    const ts_engine *engine = head.descriptor < 0 ? NULL : recognize(&head);
    if (head.descriptor >= 0)
        close(head.descriptor);
    if (!engine)
        ts_error_prefix("%s", path);
    return engine;
}

const ts_engine *ts_engine_for_writing(const char *path) {
    char wanted[16];
    int length = snprintf(wanted, sizeof wanted, "%s.", ts_path_extension(path));
    for (int i = 0; i < TS_COUNT(engines) && length > 2 && length < (int)sizeof wanted; i++)
        if (strcasestr(engines[i].extensions, wanted))
            return &engines[i];
    return ts_fail_null("%s: the name must end in .h5, .hdf5, .npy or .npz", path);
}
