// The zip module: libzip, over a blob.
#include "io/store/zip.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <zip.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "base/module.h"
#include "tensor/core/text.h"

// A stretch of a blob, as libzip reads or writes it.
typedef struct {
    ts_blob *blob;
    int64_t start, size, position;
    zip_error_t error;
    bool *has_failed; // a blob has, and has left its own message
} stream;

typedef struct {
    ts_store base;
    pthread_mutex_t turn; // libzip serves one thread at a time
    stream stream;
    bool blob_failed;
    zip_t *zip;
} ts_archive;

static zip_int64_t transfer(stream *s, void *data, zip_uint64_t size, bool writes) {
    int64_t at = s->start + s->position;
    if (!writes)
        size = TS_MIN(size, (zip_uint64_t)(s->size - s->position));
    *s->has_failed =
        writes ? ts_blob_write(s->blob, at, data, size) : ts_blob_read(s->blob, at, data, size);
    if (*s->has_failed) {
        zip_error_set(&s->error, writes ? ZIP_ER_WRITE : ZIP_ER_READ, 0);
        return -1;
    }
    s->position += (int64_t)size;
    s->size = TS_MAX(s->size, s->position);
    return (zip_int64_t)size;
}

static zip_int64_t seek(stream *s, void *data, zip_uint64_t size) {
    zip_int64_t position = zip_source_seek_compute_offset(
        (zip_uint64_t)s->position, (zip_uint64_t)s->size, data, size, &s->error);
    if (position < 0)
        return -1;
    s->position = position;
    return 0;
}

static zip_int64_t serve(void *context, void *data, zip_uint64_t size, zip_source_cmd_t command) {
    stream *s = context;
    zip_stat_t *info = data;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return s->size == 0 && s->blob->write ? ZIP_SOURCE_SUPPORTS_WRITABLE
                                              : ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_OPEN:
    case ZIP_SOURCE_BEGIN_WRITE:
        s->position = 0;
        return 0;
    case ZIP_SOURCE_READ:
    case ZIP_SOURCE_WRITE:
        return transfer(s, data, size, command == ZIP_SOURCE_WRITE);
    case ZIP_SOURCE_SEEK:
    case ZIP_SOURCE_SEEK_WRITE:
        return seek(s, data, size);
    case ZIP_SOURCE_TELL:
    case ZIP_SOURCE_TELL_WRITE:
        return s->position;
    case ZIP_SOURCE_STAT:
        zip_stat_init(info);
        info->valid = ZIP_STAT_SIZE;
        info->size = (zip_uint64_t)s->size;
        return sizeof *info;
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&s->error, data, size);
    default:
        return 0;
    }
}

static void destroy_archive(ts_store *store) {
    ts_archive *a = (ts_archive *)store;
    zip_discard(a->zip);
    ts_blob_release(a->stream.blob);
    zip_error_fini(&a->stream.error);
    pthread_mutex_destroy(&a->turn);
    free(a);
}

static ts_status fail(const ts_archive *a, const char *reason) {
    return a->blob_failed ? TS_FAILED
                          : ts_fail("the zip archive is cut off or damaged: %s", reason);
}

static ts_status get(ts_store *store, const char *key, int64_t offset, int64_t size,
                     ts_bytes *bytes);

static ts_store *open_archive(ts_blob *blob) {
    ts_archive *a = ts_heap_zeros(1, sizeof *a);
    if (!a)
        return NULL;
    *a = (ts_archive){{1, get, .destroy = destroy_archive},
                      PTHREAD_MUTEX_INITIALIZER,
                      {ts_blob_retain(blob), .size = blob->size, .has_failed = &a->blob_failed}};
    zip_error_t error;
    zip_error_init(&error);
    zip_error_init(&a->stream.error);
    zip_source_t *source = zip_source_function_create(serve, &a->stream, &error);
    if (source && (a->zip = zip_open_from_source(source, ZIP_RDONLY, &error)))
        return &a->base;
    fail(a, zip_error_code_zip(&error) == ZIP_ER_NOZIP ? "copy or download it again"
                                                       : zip_error_strerror(&error));
    zip_source_free(source);
    zip_error_fini(&error);
    destroy_archive(&a->base);
    return NULL;
}

static const char *name_of(ts_store *store, int64_t index) {
    return zip_get_name(((ts_archive *)store)->zip, (zip_uint64_t)index, 0);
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
    ts_archive *a = ((member *)blob)->archive;
    pthread_mutex_lock(&a->turn);
    close_member((member *)blob);
    pthread_mutex_unlock(&a->turn);
    ts_store_release(&a->base);
    free(blob);
}

static ts_status describe_member(ts_archive *a, const char *name, zip_stat_t *info) {
    if (zip_stat(a->zip, name, 0, info) == 0)
        return info->size > INT64_MAX ? fail(a, "a member is too large") : TS_OK;
    if (zip_error_code_zip(zip_get_error(a->zip)) != ZIP_ER_NOENT)
        return fail(a, zip_strerror(a->zip));
    ts_error_set("the archive has no such member");
    ts_error_set_code(TS_ERROR_MISSING);
    return TS_FAILED;
}

static ts_blob *open_member(ts_store *store, const char *name, bool *compressed) {
    ts_archive *a = (ts_archive *)store;
    zip_stat_t info;
    pthread_mutex_lock(&a->turn);
    ts_status status = describe_member(a, name, &info);
    pthread_mutex_unlock(&a->turn);
    member *m = status ? NULL : ts_heap_zeros(1, sizeof *m);
    if (!m)
        return NULL;
    *compressed = info.comp_method != ZIP_CM_STORE;
    *m = (member){{1, (int64_t)info.size, .read = read_member, .destroy = destroy_member},
                  (ts_archive *)ts_store_retain(store),
                  info.index,
                  *compressed};
    return &m->base;
}

static ts_status get(ts_store *store, const char *key, int64_t offset, int64_t size,
                     ts_bytes *bytes) {
    *bytes = (ts_bytes){0};
    ts_blob *blob = open_member(store, key, &(bool){false});
    if (!blob)
        return ts_error_last_code() == TS_ERROR_MISSING ? TS_OK : TS_FAILED;
    ts_status status = ts_blob_load(blob, offset, size, bytes);
    ts_blob_release(blob);
    return status;
}

static bool add_member(zip_t *zip, const char *name, stream *contents, bool compress) {
    zip_source_t *source = zip_source_function(zip, serve, contents);
    zip_int64_t index = source ? zip_file_add(zip, name, source, ZIP_FL_ENC_GUESS) : -1;
    if (index < 0)
        zip_source_free(source);
    return index >= 0 && zip_set_file_compression(zip, (zip_uint64_t)index,
                                                  compress ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 6) == 0;
}

static zip_t *start_archive(stream *out) {
    zip_source_t *source = zip_source_function_create(serve, out, &out->error);
    zip_t *zip =
        source ? zip_open_from_source(source, ZIP_CREATE | ZIP_TRUNCATE, &out->error) : NULL;
    if (!zip)
        zip_source_free(source);
    return zip ? zip : ts_fail_null("cannot start the archive");
}

static ts_status pack(ts_blob *out, const ts_tensor *names, ts_blob *contents, const int64_t *ends,
                      bool compress) {
    static const char empty_archive[22] = "PK\5\6"; // which libzip does not write
    if (names->size == 0)
        return ts_blob_write(out, 0, empty_archive, sizeof empty_archive);
    bool has_failed = false;
    stream whole = {out, .has_failed = &has_failed},
           *members = ts_heap_zeros((size_t)names->size, sizeof *members);
    zip_t *zip = members ? start_archive(&whole) : NULL;
    bool done = zip != NULL;
    for (int64_t i = 0; done && i < names->size; i++) {
        int64_t start = i > 0 ? ends[i - 1] : 0;
        members[i] = (stream){contents, start, ends[i] - start, .has_failed = &has_failed};
        done = add_member(zip, ts_text_bytes(ts_text_at(names, i)), &members[i], compress);
    }
    done = done && zip_close(zip) == 0;
    if (!done && zip && !has_failed)
        ts_error_set("%s", zip_strerror(zip));
    if (!done)
        zip_discard(zip);
    free(members);
    return done ? TS_OK : TS_FAILED;
}

TS_MODULE_EXPORT(ts_zip) = {open_archive, name_of, open_member, pack};
