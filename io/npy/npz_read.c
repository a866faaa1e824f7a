// An archive is one group. A member's name may hold slashes, as the names of ONNX values do.
#include <string.h>
#include <zip.h>

#include "io/engine.h"
#include "io/npy/npz.h"
#include "tensor/device.h"
#include "tensor/heap.h"
#include "tensor/interrupt.h"
#include "tensor/module.h"
#include "tensor/text.h"

enum { PIECE_BYTES = 8 << 20 };

typedef struct {
    ts_store base;
    zip_t *archive;
    // A member can only be read from its start, so the last one that was sliced is kept.
    zip_int64_t kept_index;
    ts_tensor *kept;
} npz_store;

static void close_store(ts_store *store) {
    npz_store *s = (npz_store *)store;
    zip_discard(s->archive);
    ts_tensor_release(s->kept);
    free(s);
}

// The length of a member's name without ".npy", or -1 when it does not end so.
static int64_t stem_length(const char *name) {
    size_t length = name ? strlen(name) : 0;
    return length >= 4 && strcmp(name + length - 4, ".npy") == 0 ? (int64_t)length - 4 : -1;
}

static int64_t count_arrays(zip_t *archive) {
    int64_t count = 0;
    for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); i++)
        count += stem_length(zip_get_name(archive, (zip_uint64_t)i, 0)) >= 0;
    return count;
}

static ts_tensor *list(ts_store *store, const char *group) {
    (void)group;
    zip_t *archive = ((npz_store *)store)->archive;
    ts_tensor *names = ts_tensor_new(&ts_cpu, TS_STRING, TS_SHAPE(count_arrays(archive)));
    for (zip_int64_t i = 0, found = 0; names && found < names->size; i++) {
        const char *name = zip_get_name(archive, (zip_uint64_t)i, 0);
        if (stem_length(name) >= 0)
            names = ts_tensor_checked(names,
                                      ts_text_set(names, found++, name, (size_t)stem_length(name)));
    }
    return names;
}

static zip_int64_t locate(npz_store *s, const char *path) {
    char *name = ts_heap_format("%s.npy", path + 1);
    zip_int64_t index = name ? zip_name_locate(s->archive, name, 0) : -1;
    if (name && index < 0)
        ts_error_set("there is no such member");
    free(name);
    return index;
}

static ts_status fail_member(zip_file_t *member) {
    return ts_fail("the archive is damaged: %s", zip_file_strerror(member));
}

static ts_status read_next(void *member, void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        TS_TRY(ts_interrupt_check());
        zip_int64_t got = zip_fread(member, (char *)bytes + done, TS_MIN(size - done, PIECE_BYTES));
        if (got <= 0)
            return got ? fail_member(member)
                       : ts_fail("the archive is damaged: a member ends early");
        done += (size_t)got;
    }
    return TS_OK;
}

// libzip compares a member's checksum only once a read has met its end.
static ts_status read_to_end(zip_file_t *member) {
    char rest[4096];
    zip_int64_t got;
    while ((got = zip_fread(member, rest, sizeof rest)) > 0)
        TS_TRY(ts_interrupt_check());
    return got ? fail_member(member) : TS_OK;
}

// Reads the header, and the elements unless `body` is NULL.
static ts_status read_member(npz_store *s, zip_int64_t index, ts_npy_header *header,
                             ts_tensor **body) {
    zip_stat_t info;
    zip_file_t *member = zip_stat_index(s->archive, (zip_uint64_t)index, 0, &info)
                             ? NULL
                             : zip_fopen_index(s->archive, (zip_uint64_t)index, 0);
    if (!member)
        return ts_fail("cannot read the archive: %s", zip_strerror(s->archive));
    ts_npy_source source = {read_next, member, (int64_t)info.size};
    ts_status status = ts_npy_read_header(&source, header);
    if (status == TS_OK && body) {
        ts_tensor *x = ts_npy_read_body(&source, header);
        status = ts_tensor_replace(body, x ? ts_tensor_checked(x, read_to_end(member)) : NULL);
    }
    zip_fclose(member);
    return status;
}

static ts_status describe(ts_store *store, const char *path, ts_entry *entry) {
    *entry = (ts_entry){TS_ENTRY_GROUP};
    if (strcmp(path, "/") == 0)
        return TS_OK;
    ts_npy_header header;
    zip_int64_t index = locate((npz_store *)store, path);
    if (index < 0 || read_member((npz_store *)store, index, &header, NULL))
        return TS_FAILED;
    ts_npy_describe(&header, entry);
    return TS_OK;
}

static ts_tensor *read_slab(ts_store *store, const char *path, const ts_slab *slab) {
    npz_store *s = (npz_store *)store;
    zip_int64_t index = locate(s, path);
    if (index < 0)
        return NULL;
    if (!s->kept || s->kept_index != index) {
        ts_npy_header header;
        ts_tensor_replace(&s->kept, NULL);
        s->kept_index = index;
        if (read_member(s, index, &header, &s->kept))
            return NULL;
    }
    if (!ts_slab_is_whole(slab, &s->kept->shape))
        return ts_slab_copy(s->kept, slab);
    ts_tensor *whole = s->kept;
    s->kept = NULL;
    return whole;
}

static zip_t *open_archive(const char *path) {
    int code;
    zip_t *archive = zip_open(path, ZIP_RDONLY, &code);
    if (!archive && code == ZIP_ER_NOZIP)
        return ts_fail_null("the zip archive is cut off or damaged: copy or download it again");
    if (!archive) {
        zip_error_t error;
        zip_error_init_with_code(&error, code);
        ts_error_set("cannot read the zip archive: %s", zip_error_strerror(&error));
        zip_error_fini(&error);
    } else if (zip_get_num_entries(archive, 0) > 0 && count_arrays(archive) == 0) {
        bool torch = zip_name_locate(archive, "data.pkl", ZIP_FL_NODIR) >= 0;
        zip_discard(archive);
        return ts_fail_null("the file is %s", torch
                                                  ? "a PyTorch checkpoint: export the model to ONNX"
                                                  : "a zip archive without NumPy arrays");
    }
    return archive;
}

ts_store *ts_npz_open(const char *path) {
    static const ts_store_methods methods = {close_store, list, describe, read_slab};
    zip_t *archive = open_archive(path);
    npz_store *s = archive ? ts_heap_zeros(1, sizeof *s) : NULL;
    if (s)
        *s = (npz_store){{&methods}, archive};
    else if (archive)
        zip_discard(archive);
    return (ts_store *)s;
}

TS_MODULE_EXPORT(ts_format) = {ts_npz_open, ts_npz_create};
