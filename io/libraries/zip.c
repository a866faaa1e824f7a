// The zip module: libzip, over a blob.
#include "io/zip.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <zip.h>

#include "tensor/heap.h"
#include "tensor/interrupt.h"
#include "tensor/module.h"
#include "tensor/text.h"

struct ts_archive {
    atomic_int references;
    pthread_mutex_t turn; // libzip serves one thread at a time
    ts_blob *blob;
    zip_uint64_t position;
    zip_error_t error;
    bool blob_failed; // and has left its own message
    zip_t *zip;
};

static zip_int64_t serve(void *context, void *data, zip_uint64_t size, zip_source_cmd_t command) {
    ts_archive *a = context;
    zip_int64_t result = 0;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_READ:
        size = TS_MIN(size, (zip_uint64_t)a->blob->size - a->position);
        a->blob_failed = ts_blob_read(a->blob, (int64_t)a->position, data, size);
        a->position += size;
        return a->blob_failed ? zip_error_set(&a->error, ZIP_ER_READ, 0), -1 : (zip_int64_t)size;
    case ZIP_SOURCE_SEEK:
        result = zip_source_seek_compute_offset(a->position, (zip_uint64_t)a->blob->size, data,
                                                size, &a->error);
        a->position = result < 0 ? a->position : (zip_uint64_t)result;
        return TS_MIN(result, 0);
    case ZIP_SOURCE_TELL:
        return (zip_int64_t)a->position;
    case ZIP_SOURCE_STAT:
        zip_stat_init(data);
        ((zip_stat_t *)data)->valid = ZIP_STAT_SIZE,
                     ((zip_stat_t *)data)->size = (zip_uint64_t)a->blob->size;
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&a->error, data, size);
    default:
        return 0;
    }
}

static void release(ts_archive *a) {
    if (--a->references > 0)
        return;
    zip_discard(a->zip);
    ts_blob_release(a->blob);
    zip_error_fini(&a->error);
    pthread_mutex_destroy(&a->turn);
    free(a);
}

static ts_status fail(const ts_archive *a, const char *reason) {
    return a->blob_failed ? TS_FAILED
                          : ts_fail("the zip archive is cut off or damaged: %s", reason);
}

static ts_archive *open_archive(ts_blob *blob) {
    ts_archive *a = ts_heap_zeros(1, sizeof *a);
    if (!a)
        return NULL;
    *a = (ts_archive){1, PTHREAD_MUTEX_INITIALIZER, ts_blob_retain(blob)};
    zip_error_t error;
    zip_error_init(&error), zip_error_init(&a->error);
    zip_source_t *source = zip_source_function_create(serve, a, &error);
    if (source && (a->zip = zip_open_from_source(source, ZIP_RDONLY, &error)))
        return a;
    fail(a, zip_error_code_zip(&error) == ZIP_ER_NOZIP ? "copy or download it again"
                                                       : zip_error_strerror(&error));
    zip_source_free(source), zip_error_fini(&error);
    release(a);
    return NULL;
}

static const char *name_of(ts_archive *a, int64_t index) {
    return zip_get_name(a->zip, (zip_uint64_t)index, 0);
}

typedef struct {
    ts_blob base;
    ts_archive *archive;
    zip_uint64_t index;
    bool compressed;
    zip_file_t *file;
    int64_t position;
} member;

static void close_member(member *m) {
    if (m->file)
        zip_fclose(m->file);
    m->file = NULL;
}

static ts_status read_on(member *m, char *bytes, size_t size) {
    for (zip_int64_t got; size > 0; size -= (size_t)got, bytes += got, m->position += got) {
        TS_TRY(ts_interrupt_check());
        if ((got = zip_fread(m->file, bytes, TS_MIN(size, 8 << 20))) <= 0)
            return fail(m->archive, got ? zip_file_strerror(m->file) : "a member ends early");
    }
    return TS_OK;
}

// libzip compares the checksum of a member that it has read in order, once a read meets its end.
static ts_status read_in_turn(member *m, int64_t offset, void *bytes, size_t size) {
    char skipped[1 << 14];
    if (!m->file || m->position > offset) {
        close_member(m);
        m->position = 0;
        if (!(m->file = zip_fopen_index(m->archive->zip, m->index, 0)))
            return fail(m->archive, zip_strerror(m->archive->zip));
    }
    if (!m->compressed && offset - m->position > (int64_t)sizeof skipped &&
        zip_fseek(m->file, m->position = offset, SEEK_SET) < 0)
        return fail(m->archive, zip_file_strerror(m->file));
    while (m->position < offset)
        TS_TRY(read_on(m, skipped, TS_MIN(sizeof skipped, (size_t)(offset - m->position))));
    TS_TRY(read_on(m, bytes, size));
    return m->position == m->base.size && zip_fread(m->file, skipped, 1) < 0
               ? fail(m->archive, zip_file_strerror(m->file))
               : TS_OK;
}

static ts_status read_member(ts_blob *blob, int64_t offset, void *bytes, size_t size) {
    member *m = (member *)blob;
    pthread_mutex_lock(&m->archive->turn);
    ts_status status = read_in_turn(m, offset, bytes, size);
    if (status || m->position == m->base.size)
        close_member(m);
    pthread_mutex_unlock(&m->archive->turn);
    return status;
}

static void destroy_member(ts_blob *blob) {
    close_member((member *)blob);
    release(((member *)blob)->archive);
    free(blob);
}

static ts_blob *open_member(ts_archive *a, int64_t index, bool *compressed) {
    zip_stat_t info;
    if (zip_stat_index(a->zip, (zip_uint64_t)index, 0, &info) || info.size > INT64_MAX)
        return fail(a, zip_strerror(a->zip)), NULL;
    member *m = ts_heap_zeros(1, sizeof *m);
    *compressed = info.comp_method != ZIP_CM_STORE;
    if (m)
        *m = (member){{1, (int64_t)info.size, read_member, destroy_member},
                      a,
                      (zip_uint64_t)index,
                      *compressed},
        a->references++;
    return (ts_blob *)m;
}

static bool add_file(zip_t *zip, const char *name, const char *file, bool compress) {
    zip_source_t *source = zip_source_file(zip, file, 0, 0);
    zip_int64_t index = source ? zip_file_add(zip, name, source, ZIP_FL_ENC_GUESS) : -1;
    if (index < 0)
        zip_source_free(source);
    return index >= 0 && zip_set_file_compression(zip, (zip_uint64_t)index,
                                                  compress ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 6) == 0;
}

static int is_cancelled(zip_t *zip, void *unused) {
    (void)zip, (void)unused;
    return ts_interrupt_pending();
}

static ts_status pack(const char *path, const ts_tensor *names, const ts_tensor *files,
                      bool compress) {
    zip_t *zip = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    if (!zip)
        return ts_fail("cannot start the archive");
    bool done = zip_register_cancel_callback_with_state(zip, is_cancelled, NULL, NULL) == 0;
    for (int64_t i = 0; done && i < names->size; i++)
        done = add_file(zip, ts_text_bytes(ts_text_at(names, i)),
                        ts_text_bytes(ts_text_at(files, i)), compress);
    if (done && zip_close(zip) == 0)
        return TS_OK;
    ts_error_set("%s", zip_strerror(zip));
    zip_discard(zip);
    return TS_FAILED;
}

TS_MODULE_EXPORT(ts_zip) = {open_archive, release, name_of, open_member, pack};
