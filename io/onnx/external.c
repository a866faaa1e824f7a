// Weights that lie in files beside the model.
#include <string.h>

#include "io/file.h"
#include "io/mapping.h"
#include "io/onnx/proto.h"
#include "tensor/heap.h"

enum { EXTERNAL_DATA = 13, KEY = 1, VALUE = 2 };

static ts_wire find_entry(ts_wire tensor, const char *wanted) {
    for (ts_field entry; ts_wire_next(&tensor, &entry);) {
        if (entry.number != EXTERNAL_DATA)
            continue;
        ts_wire key = ts_wire_find(entry.bytes, KEY).bytes;
        if (ts_wire_size(key) == strlen(wanted) && memcmp(key.at, wanted, strlen(wanted)) == 0)
            return ts_wire_find(entry.bytes, VALUE).bytes;
    }
    return (ts_wire){0};
}

// Leaves *number alone when the entry is absent.
static ts_status find_number(ts_wire tensor, const char *key, int64_t *number) {
    ts_wire digits = find_entry(tensor, key);
    if (ts_wire_size(digits))
        *number = 0;
    for (; digits.at != digits.end; digits.at++) {
        if (*digits.at < '0' || *digits.at > '9' || *number > INT64_MAX / 40)
            return ts_fail("its external %s is not a number of bytes", key);
        *number = *number * 10 + (*digits.at - '0');
    }
    return TS_OK;
}

static bool stays_inside(const char *location) {
    if (*location == '/')
        return false;
    for (int depth = 0; *location; location += strspn(location, "/")) {
        size_t length = strcspn(location, "/");
        depth +=
            length == 2 && !strncmp(location, "..", 2) ? -1 : !(length == 1 && *location == '.');
        if (depth < 0)
            return false;
        location += length;
    }
    return true;
}

static ts_storage *map_file(const ts_onnx_model *model, const char *location) {
    if (!model->folder)
        return ts_fail_null("it lies in '%s', and a model in memory has no folder", location);
    if (!stays_inside(location))
        return ts_fail_null("its location '%s' is outside the model's folder", location);
    char *path = ts_heap_format("%s/%s", model->folder, location);
    ts_storage *file = path ? ts_file_map(path) : NULL;
    if (path && !file)
        ts_error_prefix("%s", path);
    free(path);
    return file;
}

static const ts_onnx_external *find_file(ts_onnx_model *model, ts_wire name) {
    size_t length = ts_wire_size(name);
    if (length == 0)
        return ts_fail_null("its external data has no location");
    for (const ts_onnx_external *e = model->externals;
         e != model->externals + model->external_count; e++)
        if (strlen(e->location) == length && memcmp(e->location, name.at, length) == 0)
            return e;
    const char *location = ts_arena_text(&model->arena, name.at, length);
    ts_storage *file = location ? map_file(model, location) : NULL;
    ts_onnx_external *added = file ? TS_APPEND(model->externals, model->external_count) : NULL;
    if (added)
        *added = (ts_onnx_external){location, file};
    else
        ts_storage_release(file);
    return added;
}

static bool is_pointer(const ts_storage *file) {
    static const char start[] = "version https://git-lfs";
    return file->bytes >= strlen(start) && memcmp(file->base, start, strlen(start)) == 0;
}

ts_storage *ts_onnx_external_data(ts_onnx_model *model, const ts_onnx_tensor *tensor, size_t needed,
                                  ts_wire *bytes) {
    const ts_onnx_external *external = find_file(model, find_entry(tensor->message, "location"));
    int64_t offset = 0, length = (int64_t)needed;
    if (!external || find_number(tensor->message, "offset", &offset) ||
        find_number(tensor->message, "length", &length))
        return NULL;
    ts_storage *file = external->file;
    if (ts_file_require_unchanged(file))
        return NULL;
    if (is_pointer(file))
        return ts_fail_null(
            "%s is a Git LFS pointer, not the file itself: fetch it with git lfs pull",
            external->location);
    if (length > (int64_t)file->bytes - offset) {
        ts_file_fail_cut((int64_t)file->bytes, offset + TS_MIN(length, INT64_MAX / 2));
        ts_error_prefix("%s", external->location);
        return NULL;
    }
    *bytes = (ts_wire){(const uint8_t *)file->base + offset,
                       (const uint8_t *)file->base + offset + length};
    return file;
}
