// Gathers, scatters, and the positions of a mask.
#include <string.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "tensor/cpu/kernels.h"
#include "tensor/cpu/walk.h"
#include "tensor/ops/gather.h"

// The operands of a walk. The plain one is a gather's result or a scatter's values.
enum { PLAIN, BASE, POSITIONS };

typedef struct {
    ts_walk walk;
    int64_t length, stride; // the latter in bytes
    ts_op merge;
    bool scatters;
} transfer;

static inline char *picked(const transfer *t, const ts_plane *planes, int64_t i) {
    int64_t position =
        *(const int64_t *)(const void *)(planes[POSITIONS].data + i * planes[POSITIONS].stride);
    return planes[BASE].data + i * planes[BASE].stride +
           (position + (position < 0 ? t->length : 0)) * t->stride;
}

// Inlined with a constant size, each memcpy is one move. The copies of the arguments tell the
// compiler that the stores cannot change them.
static inline void move_elements(const transfer *shared, const ts_plane *row, int64_t width,
                                 size_t size) {
    const ts_plane planes[] = {row[0], row[1], row[2]};
    transfer t;
    t.length = shared->length;
    t.stride = shared->stride;
    if (shared->scatters)
        for (int64_t i = 0; i < width; i++)
            memcpy(picked(&t, planes, i), planes[PLAIN].data + i * planes[PLAIN].stride, size);
    else
        for (int64_t i = 0; i < width; i++)
            memcpy(planes[PLAIN].data + i * planes[PLAIN].stride, picked(&t, planes, i), size);
}

static void move_row(const transfer *t, const ts_plane *planes, int64_t width) {
    int size = ts_dtype_size(planes[PLAIN].dtype);
    if (planes[POSITIONS].stride == 0 && width > 4 && planes[BASE].stride != 0) {
        ts_plane base = {picked(t, planes, 0), 0, planes[BASE].stride, planes[BASE].dtype};
        t->walk.loops->move(t->scatters ? &base : planes, t->scatters ? planes : &base, 1, width);
    } else if (size == 4) {
        move_elements(t, planes, width, 4);
    } else if (size == 8) {
        move_elements(t, planes, width, 8);
    } else if (size == 1) {
        move_elements(t, planes, width, 1);
    } else {
        move_elements(t, planes, width, (size_t)size);
    }
}

static void merge_element(const transfer *t, ts_dtype dtype, void *total, const void *term) {
    if (t->merge == TS_OP_add && dtype == TS_FLOAT32) {
        *(float *)total += *(const float *)term;
    } else if (t->merge == TS_OP_add && dtype == TS_FLOAT64) {
        *(double *)total += *(const double *)term;
    } else if (t->merge == TS_OP_add && dtype == TS_INT64) {
        *(uint64_t *)total += *(const uint64_t *)term;
    } else {
        _Alignas(16) char a[16], b[16];
        ts_dtype loop = ts_dtype_computed(dtype);
        ts_array_cast(t->walk.loops, a, loop, total, dtype, 1);
        ts_array_cast(t->walk.loops, b, loop, term, dtype, 1);
        t->walk.loops->map[loop][t->merge](1, a, (const void *[]){a, b});
        ts_array_cast(t->walk.loops, total, dtype, a, loop, 1);
    }
}

static ts_status transfer_patches(void *context, int64_t begin, int64_t end) {
    const transfer *t = context;
    for (int64_t index = begin; index < end; index++) {
        ts_patch patch;
        ts_plane *planes = patch.planes;
        ts_walk_patch(&t->walk, index, &patch);
        for (int64_t row = 0; row < patch.rows; row++) {
            if (t->merge == TS_OVERWRITE)
                move_row(t, planes, patch.width);
            for (int64_t i = 0; t->merge != TS_OVERWRITE && i < patch.width; i++)
                merge_element(t, planes->dtype, picked(t, planes, i),
                              planes->data + i * planes->stride);
            for (int k = PLAIN; k <= POSITIONS && row + 1 < patch.rows; k++)
                planes[k].data += planes[k].row_stride;
        }
    }
    return TS_OK;
}

static ts_status transfer_init(transfer *t, const ts_call *call, const ts_tensor *plain,
                               const ts_tensor *base) {
    const ts_gather_parameters *p = call->parameters;
    t->length = p->length;
    t->stride = p->stride * ts_dtype_size(base->dtype);
    t->merge = p->merge;
    t->scatters = call->kernel == TS_KERNEL_SCATTER;
    return ts_walk_init(&t->walk, (const ts_tensor *[]){plain, base, call->in[1]}, 3, t->scatters);
}

ts_status ts_cpu_gather(const ts_call *call) {
    transfer t;
    TS_TRY(transfer_init(&t, call, call->out[0], call->in[0]));
    return ts_walk_run(&t.walk, transfer_patches, &t);
}

// On one thread, since positions may repeat.
ts_status ts_cpu_scatter(const ts_call *call) {
    transfer t;
    TS_TRY(transfer_init(&t, call, call->in[0], call->out[0]));
    for (int64_t begin = 0; begin < t.walk.total; begin += 64) {
        if (begin)
            TS_TRY(ts_interrupt_check());
        transfer_patches(&t, begin, TS_MIN(begin + 64, t.walk.total));
    }
    return TS_OK;
}

enum { MASK_PIECE = 1 << 16 };

typedef struct {
    const uint8_t *mask;
    int64_t *positions;
    int64_t *starts; // where each piece's positions begin, and then their total
} listing;

static ts_status count_piece(void *context, int64_t begin, int64_t end) {
    const listing *l = context;
    const ts_fold_loops *count = &ts_cpu_loops()->reduce[TS_BOOL]->folds[TS_REDUCE_count_nonzero];
    count->rows(1, end - begin, l->mask + begin, 0, &l->starts[begin / MASK_PIECE + 1]);
    return TS_OK;
}

// Writes every position and advances only on a hit, so that there is no branch to mispredict.
static ts_status list_piece(void *context, int64_t begin, int64_t end) {
    const listing l = *(const listing *)context;
    int64_t next = l.starts[begin / MASK_PIECE], past = l.starts[begin / MASK_PIECE + 1];
    for (int64_t i = begin; i < end && next < past; i++) {
        l.positions[next] = i;
        next += l.mask[i] != 0; // a view as bytes may have left more than 1 there
    }
    return TS_OK;
}

ts_status ts_cpu_nonzero(const ts_call *call) {
    int64_t size = call->in[0]->size, pieces = ts_divide_up(size, MASK_PIECE);
    listing l = {(void *)call->in[0]->data, (void *)call->out[0]->data,
                 ts_heap_zeros((size_t)pieces + 1, sizeof(int64_t))};
    ts_status status =
        l.starts && ts_cpu_loops() ? ts_parallel_for(size, MASK_PIECE, count_piece, &l) : TS_FAILED;
    for (int64_t i = 0; status == TS_OK && i < pieces; i++)
        l.starts[i + 1] += l.starts[i];
    if (status == TS_OK)
        status = ts_parallel_for(size, MASK_PIECE, list_piece, &l);
    free(l.starts);
    return status;
}
