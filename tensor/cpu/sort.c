// Sorting and searching. Real numbers go to the radix sort in simd/; strings and complex numbers,
// which have no short key, are compared.
#include <math.h>
#include <string.h>

#include "base/heap.h"
#include "base/threads.h"
#include "tensor/core/text.h"
#include "tensor/cpu/kernels.h"
#include "tensor/cpu/loops.h"

static inline bool float_precedes(double a, double b) {
    return (a < b) | ((a == a) & (b != b));
}

static bool complex_precedes(double a, double a_imaginary, double b, double b_imaginary) {
    int a_missing = 2 * (a != a) + (a_imaginary != a_imaginary),
        b_missing = 2 * (b != b) + (b_imaginary != b_imaginary);
    if (a_missing != b_missing)
        return a_missing < b_missing;
    return float_precedes(a, b) ||
           (!float_precedes(b, a) && float_precedes(a_imaginary, b_imaginary));
}

#define AT(type, pointer, index) (((const type *)(pointer))[index])

static inline __attribute__((always_inline)) bool precedes(ts_dtype dtype, const void *a,
                                                           const void *b) {
    switch (dtype) {
    case TS_INT32:
        return AT(int32_t, a, 0) < AT(int32_t, b, 0);
    case TS_UINT32:
        return AT(uint32_t, a, 0) < AT(uint32_t, b, 0);
    case TS_INT64:
        return AT(int64_t, a, 0) < AT(int64_t, b, 0);
    case TS_UINT64:
        return AT(uint64_t, a, 0) < AT(uint64_t, b, 0);
    case TS_DATETIME: // the offset keeps the order, but wraps NaT round to the end
        return AT(uint64_t, a, 0) + INT64_MAX < AT(uint64_t, b, 0) + INT64_MAX;
    case TS_FLOAT32:
        return float_precedes(AT(float, a, 0), AT(float, b, 0));
    case TS_FLOAT64:
        return float_precedes(AT(double, a, 0), AT(double, b, 0));
    case TS_COMPLEX64:
        return complex_precedes(AT(float, a, 0), AT(float, a, 1), AT(float, b, 0), AT(float, b, 1));
    case TS_COMPLEX128:
        return complex_precedes(AT(double, a, 0), AT(double, a, 1), AT(double, b, 0),
                                AT(double, b, 1));
    default:
        return ts_text_compare(AT(ts_text *, a, 0), AT(ts_text *, b, 0)) < 0;
    }
}

static int compare_positions(const void *first, const void *second, void *context) {
    const ts_sort_row *row = context;
    int64_t i = AT(int64_t, first, 0), j = AT(int64_t, second, 0), size = ts_dtype_size(row->dtype);
    const char *a = (const char *)row->in + i * size, *b = (const char *)row->in + j * size;
    int order = precedes(row->dtype, a, b) ? -1 : precedes(row->dtype, b, a);
    if (order == 0)
        return (i > j) - (i < j);
    return row->how.descending ? -order : order;
}

static ts_status sort_by_comparing(const ts_sort_row *row) {
    int64_t *positions = ts_heap_alloc((size_t)row->n, sizeof *positions),
            size = ts_dtype_size(row->dtype);
    if (!positions)
        return TS_FAILED;
    for (int64_t i = 0; i < row->n; i++)
        positions[i] = i;
    qsort_r(positions, (size_t)row->n, sizeof *positions, compare_positions, (void *)row);
    if (row->how.positions)
        memcpy(row->out, positions, (size_t)row->k * sizeof *positions);
    for (int64_t i = 0; !row->how.positions && i < row->k; i++)
        memcpy((char *)row->out + i * size, (const char *)row->in + positions[i] * size,
               (size_t)size);
    free(positions);
    return TS_OK;
}

static ts_status sort_rows(void *context, int64_t begin, int64_t end) {
    const ts_call *call = context;
    const ts_tensor *in = call->in[0], *out = call->out[0];
    ts_sort_row row = {*(const ts_sort_parameters *)call->parameters, in->dtype,
                       .n = ts_length_from_end(in, 1), .k = ts_length_from_end(out, 1)};
    bool compared = in->dtype == TS_STRING || ts_dtype_kind(in->dtype) == TS_KIND_COMPLEX;
    for (int64_t i = begin; i < end; i++) {
        row.in = in->data + i * row.n * ts_dtype_size(in->dtype);
        row.out = out->data + i * row.k * ts_dtype_size(out->dtype);
        TS_TRY(compared ? sort_by_comparing(&row) : ts_cpu_loops()->sort(&row));
    }
    return TS_OK;
}

ts_status ts_cpu_sort(const ts_call *call) {
    int64_t n = ts_length_from_end(call->in[0], 1);
    return ts_cpu_loops()
               ? ts_parallel_for(call->in[0]->size / n, ts_grain(4 * n), sort_rows, (void *)call)
               : TS_FAILED;
}

static inline __attribute__((always_inline)) void search_as(ts_dtype dtype, const ts_call *call,
                                                            int64_t begin, int64_t end) {
    const char *sorted = call->in[0]->data;
    int64_t *out = (void *)call->out[0]->data, size = ts_dtype_size(dtype),
            count = call->in[0]->size;
    bool right = ((const ts_search_parameters *)call->parameters)->right;
    for (int64_t i = begin; i < end; i++) {
        const char *value = call->in[1]->data + i * size;
        int64_t low = 0;
        // The steps do not depend on the values, so no branch is mispredicted.
        for (int64_t left = count; left > 0; left /= 2) {
            const char *middle = sorted + (low + left / 2) * size;
            bool after = right ? !precedes(dtype, value, middle) : precedes(dtype, middle, value);
            low += (left - left / 2) & -(int64_t)after;
        }
        out[i] = low;
    }
}

static ts_status search_values(void *context, int64_t begin, int64_t end) {
    const ts_call *call = context;
    ts_dtype dtype = call->in[0]->dtype;
    if (dtype == TS_FLOAT32)
        search_as(TS_FLOAT32, call, begin, end);
    else if (dtype == TS_FLOAT64)
        search_as(TS_FLOAT64, call, begin, end);
    else
        search_as(dtype, call, begin, end);
    return TS_OK;
}

ts_status ts_cpu_search(const ts_call *call) {
    return ts_parallel_for(call->out[0]->size, ts_grain(8), search_values, (void *)call);
}
