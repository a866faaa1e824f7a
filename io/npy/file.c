// An npy file of its own.
#include "io/file.h"

#include <fcntl.h>
#include <unistd.h>

#include "io/npy/npy.h"
#include "tensor/heap.h"

typedef struct {
    ts_store base;
    int descriptor;
    int64_t position;
    ts_npy_source source;
    ts_npy_header header;
} npy_store;

static ts_status read_next(void *context, void *bytes, size_t size) {
    npy_store *s = context;
    s->position += (int64_t)size;
    return ts_file_read(s->descriptor, s->position - (int64_t)size, bytes, size);
}

static void close_store(ts_store *store) {
    npy_store *s = (npy_store *)store;
    if (s->descriptor >= 0)
        close(s->descriptor);
    free(s);
}

static ts_tensor *list(ts_store *store, const char *group) {
    (void)store, (void)group;
    return ts_fail_null("an npy file has no groups");
}

static ts_status describe(ts_store *store, const char *path, ts_entry *entry) {
    (void)path;
    ts_npy_describe(&((npy_store *)store)->header, entry);
    return TS_OK;
}

static ts_tensor *read_slab(ts_store *store, const char *path, const ts_slab *slab) {
    (void)path;
    npy_store *s = (npy_store *)store;
    s->position = s->header.offset;
    ts_tensor *x = ts_npy_read_body(&s->source, &s->header);
    if (!ts_slab_is_whole(slab, &s->header.shape))
        ts_tensor_replace(&x, ts_slab_copy(x, slab));
    return x;
}

ts_store *ts_npy_open(const char *path) {
    static const ts_store_methods methods = {close_store, list, describe, read_slab};
    npy_store *s = ts_heap_zeros(1, sizeof *s);
    if (!s)
        return NULL;
    *s = (npy_store){{&methods}, .source = {read_next, s}};
    s->descriptor = ts_file_open(path, &s->source.size);
    if (s->descriptor >= 0 && ts_npy_read_header(&s->source, &s->header) == TS_OK)
        return &s->base;
    close_store(&s->base);
    return NULL;
}

typedef struct {
    ts_writer base;
    int descriptor, arrays;
} npy_writer;

static ts_status add_array(ts_writer *writer, const char *path, const ts_tensor *x) {
    (void)path;
    npy_writer *w = (npy_writer *)writer;
    if (w->arrays++)
        return ts_fail("an npy file holds one array: use .npz or .h5");
    ts_tensor *parts[2] = {0};
    ts_status status = ts_npy_encode(x, &parts[0], &parts[1]);
    for (int i = 0; i < 2; i++) {
        if (status == TS_OK)
            status = ts_file_write(w->descriptor, parts[i]->data, ts_tensor_bytes(parts[i]));
        ts_tensor_release(parts[i]);
    }
    return status;
}

static ts_status close_writer(ts_writer *writer, bool keep) {
    npy_writer *w = (npy_writer *)writer;
    ts_status status = close(w->descriptor) && keep ? ts_file_fail_system() : TS_OK;
    if (keep && !w->arrays)
        status = ts_fail("an npy file holds one array, and none was given");
    free(w);
    return status;
}

ts_writer *ts_npy_create(const char *path, const ts_write_options *options) {
    static const ts_writer_methods methods = {.add_array = add_array, .close = close_writer};
    if (options->compress)
        return ts_fail_null("an npy file cannot be compressed: use .npz or .h5");
    int descriptor = open(path, O_WRONLY | O_CLOEXEC);
    npy_writer *w = descriptor < 0 ? (ts_file_fail_system(), NULL) : ts_heap_zeros(1, sizeof *w);
    if (w)
        *w = (npy_writer){{&methods}, descriptor};
    else if (descriptor >= 0)
        close(descriptor);
    return (ts_writer *)w;
}
