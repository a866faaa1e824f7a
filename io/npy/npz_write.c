// libzip writes everything when the archive is closed, so the tensors are held until then.
#include <fcntl.h>
#include <unistd.h>
#include <zip.h>

#include "io/file.h"
#include "io/npy/npz.h"
#include "tensor/heap.h"
#include "tensor/interrupt.h"

typedef struct {
    ts_tensor *header, *body;
} member;

typedef struct {
    ts_writer base;
    zip_t *archive;
    bool compress;
    member *members;
    int count;
} npz_writer;

static ts_status add_member(npz_writer *w, const char *name, const member *m) {
    zip_buffer_fragment_t parts[] = {{(zip_uint8_t *)m->header->data, ts_tensor_bytes(m->header)},
                                     {(zip_uint8_t *)m->body->data, ts_tensor_bytes(m->body)}};
    zip_source_t *source =
        zip_source_buffer_fragment(w->archive, parts, parts[1].length ? 2 : 1, 0);
    zip_int64_t index = source ? zip_file_add(w->archive, name, source, ZIP_FL_ENC_GUESS) : -1;
    if (index < 0)
        zip_source_free(source);
    if (index < 0 ||
        zip_set_file_compression(w->archive, (zip_uint64_t)index,
                                 w->compress ? ZIP_CM_DEFLATE : ZIP_CM_STORE, w->compress ? 6 : 0))
        return ts_fail("%s", zip_strerror(w->archive));
    return TS_OK;
}

static ts_status add_array(ts_writer *writer, const char *path, const ts_tensor *x) {
    npz_writer *w = (npz_writer *)writer;
    member *m = TS_APPEND(w->members, w->count);
    if (!m || ts_npy_encode(x, &m->header, &m->body))
        return TS_FAILED;
    char *name = ts_heap_format("%s.npy", path + 1);
    ts_status status = name ? add_member(w, name, m) : TS_FAILED;
    free(name);
    return status;
}

static int is_cancelled(zip_t *archive, void *context) {
    (void)archive, (void)context;
    return ts_interrupt_pending();
}

// libzip removes an archive without members, but NumPy writes one.
static ts_status write_empty(const char *path) {
    static const char directory_end[22] = "PK\5\6";
    int descriptor = open(path, O_WRONLY | O_CLOEXEC);
    if (descriptor < 0)
        return ts_file_fail_system();
    ts_status status = ts_file_write(descriptor, directory_end, sizeof directory_end);
    close(descriptor);
    return status;
}

static ts_status close_writer(ts_writer *writer, bool keep) {
    npz_writer *w = (npz_writer *)writer;
    ts_status status = keep && !w->count ? write_empty(writer->draft) : TS_OK;
    if (keep && w->count && zip_close(w->archive))
        status = ts_fail("%s", zip_strerror(w->archive));
    if (!keep || !w->count || status)
        zip_discard(w->archive);
    for (int i = 0; i < w->count; i++) {
        ts_tensor_release(w->members[i].header);
        ts_tensor_release(w->members[i].body);
    }
    free(w->members);
    free(w);
    return status;
}

ts_writer *ts_npz_create(const char *path, const ts_write_options *options) {
    static const ts_writer_methods methods = {.add_array = add_array, .close = close_writer};
    int code;
    zip_t *archive = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, &code);
    if (!archive)
        return ts_fail_null("cannot start a zip archive (libzip error %d)", code);
    zip_register_cancel_callback_with_state(archive, is_cancelled, NULL, NULL);
    npz_writer *w = ts_heap_zeros(1, sizeof *w);
    if (w)
        *w = (npz_writer){{&methods}, archive, options->compress};
    else
        zip_discard(archive);
    return (ts_writer *)w;
}
