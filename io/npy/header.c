// The header is a Python dict: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "io/file.h"
#include "io/npy/npy.h"
#include "tensor/heap.h"

enum { LONGEST_HEADER = 1 << 20 };

static ts_status fail_damaged(const char *part) {
    return ts_fail("the npy header is damaged, in its %s", part);
}

static const char *skip_spaces(const char *at) {
    return at + strspn(at, " \t\r\n");
}

// The text after `'key':`. Only the outermost dict counts: a field may have any name.
static const char *find_value(const char *text, const char *key) {
    int depth = 0;
    for (const char *at = text; *at; at++) {
        depth += (strchr("{[(", *at) != NULL) - (strchr("}])", *at) != NULL);
        const char *close = *at == '\'' || *at == '"' ? strchr(at + 1, *at) : NULL;
        if (!close)
            continue;
        const char *next = skip_spaces(close + 1);
        if (depth == 1 && *next == ':' && (size_t)(close - at - 1) == strlen(key) &&
            !strncmp(at + 1, key, strlen(key)))
            return skip_spaces(next + 1);
        at = close;
    }
    return "";
}

static ts_status parse_shape(const char *at, ts_shape *shape) {
    if (*at != '(')
        return fail_damaged("shape");
    for (at = skip_spaces(at + 1); isdigit((unsigned char)*at);) {
        char *end;
        TS_TRY(ts_shape_append(shape, strtoll(at, &end, 10)));
        at = skip_spaces(end + (*end == 'L')); // Python 2's long integers
        at = skip_spaces(at + (*at == ','));
    }
    return *at == ')' ? TS_OK : fail_damaged("shape");
}

static ts_dtype dtype_of(char code, int64_t width) {
    static const char codes[] = "buifc";
    if (code == 'S' || code == 'U')
        return TS_STRING;
    if (code == 'M')
        return width == 8 ? TS_DATETIME : TS_NO_DTYPE;
    return code && strchr(codes, code)
               ? ts_dtype_of((ts_kind)(strchr(codes, code) - codes), (int)width)
               : TS_NO_DTYPE;
}

static ts_status parse_type(const char *at, ts_npy_header *h) {
    if (*at == '[')
        return snprintf(h->note, sizeof h->note, "records with named fields"), TS_OK;
    if (*at != '\'' && *at != '"')
        return fail_damaged("dtype");
    const char *type = ++at;
    int length = (int)strcspn(type, "'\"");
    h->swapped = *at == (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '>' : '<');
    at += *at && strchr("<>|=", *at);
    if (!isalpha((unsigned char)*at))
        return fail_damaged("dtype");
    char *end;
    h->code = *at;
    h->width = strtoll(at + 1, &end, 10);
    if (h->width < 0 || h->width > INT32_MAX / 4)
        return fail_damaged("dtype");
    h->width *= h->code == 'U' ? 4 : 1;
    if (*end == '[')
        snprintf(h->unit, sizeof h->unit, "%.*s", (int)strcspn(end + 1, "]"), end + 1);
    h->dtype = dtype_of(h->code, h->width);
    if (h->code == 'O')
        snprintf(h->note, sizeof h->note,
                 "pickled Python objects, since that would run their code");
    else if (h->dtype == TS_NO_DTYPE)
        snprintf(h->note, sizeof h->note, "NumPy's dtype '%.*s'", TS_MIN(length, 32), type);
    return TS_OK;
}

static ts_status parse(const char *text, ts_npy_header *h) {
    const char *order = find_value(text, "fortran_order");
    h->fortran = strncmp(order, "True", 4) == 0;
    if (!h->fortran && strncmp(order, "False", 5) != 0)
        return fail_damaged("order");
    TS_TRY(parse_type(find_value(text, "descr"), h));
    return parse_shape(find_value(text, "shape"), &h->shape);
}

static ts_status read_part(const ts_npy_source *source, ts_npy_header *h, void *bytes,
                           size_t size) {
    h->offset += (int64_t)size;
    return h->offset > source->size ? ts_file_fail_cut(source->size, h->offset)
                                    : source->read(source->context, bytes, size);
}

static ts_status read_length(const ts_npy_source *source, ts_npy_header *h, size_t *length) {
    unsigned char start[12] = {0};
    TS_TRY(read_part(source, h, start, 8));
    if (memcmp(start, TS_NPY_MAGIC, 6) != 0)
        return ts_fail("that is not a NumPy array");
    if (start[6] < 1 || start[6] > 3)
        return ts_fail("version %d of the npy format is unknown", start[6]);
    TS_TRY(read_part(source, h, start + 8, start[6] == 1 ? 2 : 4));
    *length = start[8] | (size_t)start[9] << 8 | (size_t)start[10] << 16 | (size_t)start[11] << 24;
    return *length > LONGEST_HEADER ? fail_damaged("length") : TS_OK;
}

static ts_status require_body(const ts_npy_source *source, const ts_npy_header *h) {
    int64_t size, end;
    TS_TRY(ts_shape_size(&h->shape, &size));
    if (__builtin_mul_overflow(size, h->width, &end) ||
        __builtin_add_overflow(end, h->offset, &end))
        return fail_damaged("shape");
    return h->dtype != TS_NO_DTYPE && end > source->size ? ts_file_fail_cut(source->size, end)
                                                         : TS_OK;
}

ts_status ts_npy_read_header(const ts_npy_source *source, ts_npy_header *header) {
    *header = (ts_npy_header){.dtype = TS_NO_DTYPE};
    size_t length = 0;
    TS_TRY(read_length(source, header, &length));
    char *text = ts_heap_zeros(length + 1, 1);
    ts_status status =
        !text || read_part(source, header, text, length) ? TS_FAILED : parse(text, header);
    free(text);
    return status ? status : require_body(source, header);
}

void ts_npy_describe(const ts_npy_header *header, ts_entry *entry) {
    *entry = (ts_entry){TS_ENTRY_ARRAY, header->dtype, header->shape};
    snprintf(entry->note, sizeof entry->note, "%s", header->note);
}
