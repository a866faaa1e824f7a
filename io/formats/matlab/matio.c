// The matlab module, which runs in a helper: see io/helper/helper.h. A question's bytes are a
// file's header and one variable. With the word "head" that may be cut off, and nothing below its
// top is told.
//
// The answer is the variable's name, and then a value: its kind, its rank, its lengths, and
//
//   "numbers"   a dtype, whether it is logical and complex, and its real and imaginary bytes or
//   nils "text"      the bits of a code unit, and the bytes; 0 bits for UTF-8 "sparse"    the same
//   as for numbers, and then the rows and the starts of columns as uint32 "cell"      a value for
//   each element "struct"    how many fields, their names, and for each element a value for each
//   field any other   nothing: the kind says what it is
#include <matio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/module.h"
#include "io/helper/helper.h"

enum { MOST_DEPTH = 100 };

static char complaint[256];

// NOLINTNEXTLINE(readability-non-const-parameter): matio's type
static void note_complaint(int level, char *message) {
    if (!*complaint && (level & (MATIO_LOG_LEVEL_ERROR | MATIO_LOG_LEVEL_CRITICAL)))
        snprintf(complaint, sizeof complaint, "%s", message);
}

static ts_status damaged(void) {
    return ts_fail("matio cannot read it, so the file may be damaged%s%s", *complaint ? ": " : "",
                   complaint);
}

static const char *dtype_of_class(enum matio_classes kind) {
    static const char *const names[] = {
        [MAT_C_DOUBLE] = "float64", [MAT_C_SINGLE] = "float32", [MAT_C_INT8] = "int8",
        [MAT_C_UINT8] = "uint8",    [MAT_C_INT16] = "int16",    [MAT_C_UINT16] = "uint16",
        [MAT_C_INT32] = "int32",    [MAT_C_UINT32] = "uint32",  [MAT_C_INT64] = "int64",
        [MAT_C_UINT64] = "uint64"};
    return (int)kind < TS_COUNT(names) ? names[kind] : NULL;
}

static const char *dtype_of_type(enum matio_types type) {
    static const char *const names[] = {
        [MAT_T_DOUBLE] = "float64", [MAT_T_SINGLE] = "float32", [MAT_T_INT8] = "int8",
        [MAT_T_UINT8] = "uint8",    [MAT_T_INT16] = "int16",    [MAT_T_UINT16] = "uint16",
        [MAT_T_INT32] = "int32",    [MAT_T_UINT32] = "uint32",  [MAT_T_INT64] = "int64",
        [MAT_T_UINT64] = "uint64"};
    return (int)type < TS_COUNT(names) ? names[type] : NULL;
}

static void put_start(const matvar_t *v, const char *kind, FILE *out) {
    ts_put_text(out, kind);
    ts_put_integer(out, v && v->dims ? v->rank : 0);
    for (int i = 0; v && v->dims && i < v->rank; i++)
        ts_put_integer(out, (int64_t)v->dims[i]);
}

static size_t size_of(const matvar_t *v) {
    size_t size = 1;
    for (int i = 0; v->dims && i < v->rank; i++)
        size *= v->dims[i];
    return size;
}

static void put_numbers(const matvar_t *v, const char *dtype, const void *data, size_t bytes,
                        FILE *out) {
    ts_put_text(out, dtype);
    ts_put_integer(out, v->isLogical != 0);
    ts_put_integer(out, v->isComplex != 0);
    const void *parts[] = {data, NULL};
    if (data && v->isComplex) {
        parts[0] = ((const mat_complex_split_t *)data)->Re;
        parts[1] = ((const mat_complex_split_t *)data)->Im;
    }
    for (int i = 0; i < 2; i++)
        if (parts[i])
            ts_put_bytes(out, parts[i], bytes);
        else
            ts_put_nil(out);
}

static ts_status put_sparse(const matvar_t *v, FILE *out) {
    const mat_sparse_t *sparse = v->data;
    if (!sparse || !dtype_of_type(v->data_type))
        return damaged();
    put_start(v, "sparse", out);
    put_numbers(v, dtype_of_type(v->data_type), sparse->data,
                sparse->ndata * Mat_SizeOf(v->data_type), out);
    ts_put_bytes(out, sparse->ir, sparse->nir * sizeof *sparse->ir);
    ts_put_bytes(out, sparse->jc, sparse->njc * sizeof *sparse->jc);
    return TS_OK;
}

static ts_status put_value(matvar_t *v, int depth, FILE *out);

static ts_status put_members(const matvar_t *v, size_t count, int depth, FILE *out) {
    if (count > 0 && (!v->data || v->nbytes / sizeof(matvar_t *) < count))
        return damaged();
    for (size_t i = 0; i < count; i++)
        TS_TRY(put_value(((matvar_t **)v->data)[i], depth + 1, out));
    return TS_OK;
}

static ts_status put_struct(matvar_t *v, int depth, FILE *out) {
    unsigned count = Mat_VarGetNumberOfFields(v);
    put_start(v, "struct", out);
    ts_put_integer(out, count);
    for (unsigned i = 0; i < count; i++)
        ts_put_text(out, Mat_VarGetStructFieldnames(v)[i]);
    return put_members(v, count * size_of(v), depth, out);
}

static ts_status put_value(matvar_t *v, int depth, FILE *out) {
    if (depth > MOST_DEPTH)
        return ts_fail("its cells and structs are nested over %d deep", MOST_DEPTH);
    if (!v || v->class_type == MAT_C_EMPTY) {
        put_start(NULL, "empty", out);
    } else if (dtype_of_class(v->class_type)) {
        put_start(v, "numbers", out);
        put_numbers(v, dtype_of_class(v->class_type), v->data, v->nbytes, out);
    } else if (v->class_type == MAT_C_CHAR) {
        put_start(v, "text", out);
        ts_put_integer(out, v->data_type == MAT_T_UTF8 ? 0 : 8 * (int64_t)Mat_SizeOf(v->data_type));
        ts_put_bytes(out, v->data, v->data ? v->nbytes : 0);
    } else if (v->class_type == MAT_C_SPARSE) {
        return put_sparse(v, out);
    } else if (v->class_type == MAT_C_CELL) {
        put_start(v, "cell", out);
        return put_members(v, size_of(v), depth, out);
    } else if (v->class_type == MAT_C_STRUCT) {
        return put_struct(v, depth, out);
    } else {
        put_start(NULL, v->class_type == MAT_C_FUNCTION ? "function" : "object", out);
    }
    return TS_OK;
}

static ts_status put_variable(mat_t *file, bool is_head, FILE *out) {
    matvar_t *v = is_head ? Mat_VarReadNextInfo(file) : Mat_VarReadNext(file);
    ts_status status = TS_OK;
    if (!v || *complaint || (is_head && !dtype_of_class(v->class_type))) {
        status = damaged();
    } else {
        ts_put_text(out, v->name ? v->name : "");
        status = put_value(v, 0, out);
    }
    Mat_VarFree(v);
    return status;
}

// matio reads only from a path.
static ts_status answer(const ts_question *q, FILE *out) {
    *complaint = 0;
    Mat_LogInitFunc("tshell", note_complaint);
    int descriptor = memfd_create("variable", 0);
    if (descriptor < 0)
        return ts_fail("cannot make a file in memory");
    ssize_t written = 1;
    for (size_t done = 0; done < q->bytes.size && written > 0; done += (size_t)written)
        written = write(descriptor, q->bytes.data + done, q->bytes.size - done);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    mat_t *file = written > 0 ? Mat_Open(path, MAT_ACC_RDONLY) : NULL;
    ts_status status = file ? put_variable(file, strcmp(q->words, "head") == 0, out) : damaged();
    if (file)
        Mat_Close(file);
    close(descriptor);
    return status;
}

TS_MODULE_EXPORT(ts_helped) = {answer};
