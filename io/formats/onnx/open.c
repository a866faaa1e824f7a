// The life of a model's file: mapping it, watching it, and letting it go.
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/heap.h"
#include "io/formats/onnx/proto.h"
#include "io/store/bucket/redo.h"
#include "io/store/fetch.h"
#include "io/store/mapping.h"
#include "io/store/recover.h"

// The folder of the name that was given, and not of a link's target: in the Hugging Face cache, the
// weights are another link beside the model's.
static ts_status find_folder(ts_onnx_model *model, const char *path) {
    char given[PATH_MAX], folder[PATH_MAX];
    snprintf(given, sizeof given, "%s", path);
    if (!realpath(dirname(given), folder))
        return ts_file_fail_system();
    return (model->folder = ts_arena_text(&model->arena, folder, strlen(folder))) ? TS_OK
                                                                                  : TS_FAILED;
}

// Bytes have a folder only if they have come from a bucket.
static ts_status find_folder_of_bytes(ts_onnx_model *model, const char *name) {
    if (!ts_is_bucket_url(name))
        return TS_OK;
    model->folder = ts_arena_text(&model->arena, name, (size_t)(strrchr(name, '/') - name));
    return model->folder ? TS_OK : TS_FAILED;
}

ts_onnx_model *ts_onnx_map(const char *path, const ts_storage *bytes) {
    ts_onnx_model *model = ts_heap_zeros(1, sizeof *model);
    if (model)
        model->file =
            bytes ? ts_storage_retain((ts_storage *)bytes) : ts_file_map(path, &model->found);
    if (model && model->file && (bytes ? find_folder_of_bytes : find_folder)(model, path) == TS_OK)
        return model;
    ts_onnx_close(model);
    return NULL;
}

static ts_status require_same_in_bucket(const ts_onnx_model *model, const char *url) {
    bool had_journal;
    TS_TRY(ts_redo_settle(url, false, &had_journal));
    ts_bytes now;
    TS_TRY(ts_fetch(url, 0, -1, &now, &(ts_http_file){0}));
    bool is_same = now.data && now.size == model->file->bytes &&
                   memcmp(now.data, model->file->base, now.size) == 0;
    free(now.data);
    return is_same && !had_journal ? TS_OK : ts_file_fail_changed("file");
}

// A model and its weights are replaced one after the other, and may have been caught in between.
static ts_status require_one_version(const ts_onnx_model *model, const char *path) {
    if (!model->folder || model->external_count == 0)
        return TS_OK;
    if (ts_is_bucket_url(path))
        return require_same_in_bucket(model, path);
    TS_TRY(ts_settle_path(path));
    return ts_onnx_is_as_found(model, path) ? TS_OK : ts_file_fail_changed("file");
}

ts_onnx_model *ts_onnx_open(const char *path, const ts_storage *bytes) {
    enum { ATTEMPTS = 5 };
    for (int attempt = 1;; attempt++) {
        ts_onnx_model *model = ts_onnx_map(path, bytes);
        if (model && !ts_onnx_parse_model(model) && !ts_onnx_find_externals(model) &&
            !require_one_version(model, path))
            return model;
        ts_onnx_close(model);
        if (ts_error_last_code() != TS_ERROR_CHANGED || attempt == ATTEMPTS)
            return NULL;
    }
}

ts_status ts_onnx_require_unchanged(const ts_onnx_model *model) {
    for (int i = 0; i < model->external_count; i++)
        if (model->externals[i].file)
            TS_TRY(ts_file_require_unchanged(model->externals[i].file));
    return ts_file_require_unchanged(model->file);
}

void ts_onnx_close(ts_onnx_model *model) {
    if (!model)
        return;
    for (int i = 0; i < model->external_count; i++)
        ts_storage_release(model->externals[i].file);
    free(model->externals);
    ts_storage_release(model->file);
    ts_arena_free(&model->arena);
    free(model);
}
