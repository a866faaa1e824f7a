// Weights that lie in files beside the model.
#include <string.h>

#include "base/heap.h"
#include "io/formats/onnx/proto.h"
#include "io/store/mapping.h"
#include "io/store/open.h"
#include "io/store/stamp.h"
#include "tensor/core/device.h"

enum { EXTERNAL_DATA = 13, KEY = 1, VALUE = 2 };

// So many files are mapped at once, which keeps them if they are replaced. A model with a file for
// each weight would take long to open.
enum { MOST_KEPT_FILES = 16 };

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

static bool is_same_version(const struct stat *a, const struct stat *b) {
    return ts_file_is_same(a, b) && ts_stamp_equal(ts_stamp_of(a), ts_stamp_of(b));
}

static struct stat look_at(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 ? info : (struct stat){0};
}

static ts_path path_of(const ts_onnx_model *model, const ts_onnx_external *external) {
    return ts_path_format("%s/%s", model->folder, external->location);
}

static bool is_reachable(const ts_onnx_model *model, const ts_onnx_external *external) {
    return model->folder && stays_inside(external->location);
}

static ts_status download_file(const char *url, ts_onnx_external *external) {
    ts_blob *blob = ts_blob_open(url);
    ts_storage *file = blob ? ts_storage_new(&ts_cpu, (size_t)blob->size) : NULL;
    if (file && ts_blob_read(blob, 0, file->base, (size_t)blob->size) == TS_OK)
        external->file = ts_storage_retain(file);
    ts_storage_release(file);
    ts_blob_release(blob);
    return external->file ? TS_OK : ts_fail_within("%s", external->location);
}

static ts_status map_file(const ts_onnx_model *model, ts_onnx_external *external) {
    const char *location = external->location;
    if (!model->folder)
        return ts_fail("it lies in '%s', and a model in memory has no folder", location);
    if (!stays_inside(location))
        return ts_fail("its location '%s' is outside the model's folder", location);
    ts_path path = path_of(model, external);
    if (ts_is_url(path.text))
        return download_file(path.text, external);
    struct stat info;
    ts_storage *file = ts_file_map(path.text, &info);
    if (file && is_same_version(&info, &external->found)) {
        external->file = file;
        return TS_OK;
    }
    if (file)
        ts_file_fail_changed("file");
    ts_storage_release(file);
    return ts_fail_within("%s", path.text);
}

// Weights of one file mostly follow one another, so the newest comes first.
static ts_onnx_external *find_file(ts_onnx_model *model, ts_wire name) {
    size_t length = ts_wire_size(name);
    if (length == 0)
        return ts_fail_null("its external data has no location");
    for (int i = model->external_count - 1; i >= 0; i--) {
        ts_onnx_external *e = &model->externals[i];
        if (strlen(e->location) == length && memcmp(e->location, name.at, length) == 0)
            return e;
    }
    const char *location = ts_arena_text(&model->arena, name.at, length);
    ts_onnx_external *added = location ? TS_APPEND(model->externals, model->external_count) : NULL;
    if (!added)
        return NULL;
    added->location = location;
    if (is_reachable(model, added))
        added->found = look_at(path_of(model, added).text);
    return added;
}

static ts_status find_in_tensor(ts_onnx_model *model, const ts_onnx_tensor *tensor) {
    for (int i = 0; tensor->parts && i < 2; i++)
        TS_TRY(find_in_tensor(model, &tensor->parts[i]));
    if (tensor->parts)
        return TS_OK;
    ts_wire name = find_entry(tensor->message, "location");
    return ts_wire_size(name) == 0 || find_file(model, name) ? TS_OK : TS_FAILED;
}

static ts_status find_in_graph(ts_onnx_model *model, const ts_onnx_graph *graph);

static ts_status find_in_attributes(ts_onnx_model *model, const ts_onnx_attribute *all, int count) {
    for (int i = 0; i < count; i++) {
        bool is_tensor = all[i].type == TS_ATTRIBUTE_TENSOR || all[i].type == TS_ATTRIBUTE_SPARSE;
        if (is_tensor && all[i].tensor)
            TS_TRY(find_in_tensor(model, all[i].tensor));
        if (all[i].type == TS_ATTRIBUTE_GRAPH && all[i].graph)
            TS_TRY(find_in_graph(model, all[i].graph));
    }
    return TS_OK;
}

static ts_status find_in_nodes(ts_onnx_model *model, const ts_onnx_node *nodes, int count) {
    for (int i = 0; i < count; i++)
        TS_TRY(find_in_attributes(model, nodes[i].attributes, nodes[i].attribute_count));
    return TS_OK;
}

static ts_status find_in_graph(ts_onnx_model *model, const ts_onnx_graph *graph) {
    for (int i = 0; i < graph->weight_count; i++)
        TS_TRY(find_in_tensor(model, &graph->weights[i]));
    return find_in_nodes(model, graph->nodes, graph->node_count);
}

ts_status ts_onnx_find_externals(ts_onnx_model *model) {
    TS_TRY(find_in_graph(model, &model->graph));
    for (int i = 0; i < model->function_count; i++) {
        const ts_onnx_function *f = &model->functions[i];
        TS_TRY(find_in_nodes(model, f->nodes, f->node_count));
        TS_TRY(find_in_attributes(model, f->defaults, f->default_count));
    }
    bool is_remote = model->folder && ts_is_url(model->folder);
    bool keeps_all = is_remote || model->external_count <= MOST_KEPT_FILES;
    for (int i = 0; keeps_all && i < model->external_count; i++) {
        long mishaps = ts_mishap_count();
        if (map_file(model, &model->externals[i]) && ts_mishap_count() != mishaps)
            return TS_FAILED;
    }
    return TS_OK;
}

ts_status ts_onnx_share_externals(ts_onnx_model *model, const ts_onnx_model *origin) {
    if (origin->folder) {
        model->folder = ts_arena_text(&model->arena, origin->folder, strlen(origin->folder));
        if (!model->folder)
            return TS_FAILED;
    }
    for (int i = 0; i < model->external_count; i++) {
        ts_onnx_external *own = &model->externals[i];
        for (int k = 0; k < origin->external_count; k++) {
            const ts_onnx_external *theirs = &origin->externals[k];
            if (strcmp(own->location, theirs->location) != 0)
                continue;
            own->found = theirs->found;
            if (theirs->file && !own->file)
                own->file = ts_storage_retain(theirs->file);
        }
    }
    return TS_OK;
}

ts_status ts_onnx_attach(ts_onnx_model *model, const char *location, ts_storage *storage) {
    const uint8_t *name = (const uint8_t *)location;
    ts_onnx_external *external = find_file(model, (ts_wire){name, name + strlen(location)});
    if (!external)
        return TS_FAILED;
    ts_storage *inherited = external->file; // from the model that this one was made from
    external->file = ts_storage_retain(storage);
    ts_storage_release(inherited);
    return TS_OK;
}

bool ts_onnx_is_as_found(const ts_onnx_model *model, const char *path) {
    for (int i = 0; i < model->external_count; i++) {
        const ts_onnx_external *external = &model->externals[i];
        struct stat now = look_at(path_of(model, external).text);
        if (is_reachable(model, external) && !is_same_version(&now, &external->found))
            return false;
    }
    struct stat now = look_at(path);
    return is_same_version(&now, &model->found);
}

static bool is_pointer(const ts_storage *file) {
    static const char start[] = "version https://git-lfs";
    return file->bytes >= strlen(start) && memcmp(file->base, start, strlen(start)) == 0;
}

ts_storage *ts_onnx_external_data(ts_onnx_model *model, const ts_onnx_tensor *tensor, size_t needed,
                                  ts_wire *bytes) {
    ts_onnx_external *external = find_file(model, find_entry(tensor->message, "location"));
    int64_t offset = 0, length = (int64_t)needed;
    if (!external || (!external->file && map_file(model, external)) ||
        find_number(tensor->message, "offset", &offset) ||
        find_number(tensor->message, "length", &length))
        return NULL;
    ts_storage *file = external->file;
    if (ts_file_require_lately_unchanged(file))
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
