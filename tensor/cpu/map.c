// Copies and elementwise operations.
#include "tensor/core/layout.h"
#include "tensor/cpu/kernels.h"
#include "tensor/cpu/walk.h"

// Whether the operands are few enough, and plain enough, to skip the iterator.
static bool are_small_arrays(const ts_call *call, int count, int64_t most) {
    const ts_tensor *out = call->out[0];
    if (out->size > most || !ts_layout_is_contiguous(out))
        return false;
    for (int i = 0; i < count; i++)
        if (call->in[i]->size != out->size || !ts_layout_is_contiguous(call->in[i]))
            return false;
    return true;
}

static ts_status copy_patches(void *context, int64_t begin, int64_t end) {
    const ts_walk *walk = context;
    for (int64_t i = begin; i < end; i++) {
        ts_patch patch;
        ts_walk_patch(walk, i, &patch);
        ts_plane_copy(walk->loops, &patch.planes[0], &patch.planes[1], patch.rows, patch.width);
    }
    return TS_OK;
}

ts_status ts_cpu_copy(const ts_call *call) {
    const ts_tensor *out = call->out[0], *in = call->in[0];
    const ts_loops *loops = ts_cpu_loops();
    if (loops && are_small_arrays(call, 1, TS_PATCH)) {
        ts_array_cast(loops, out->data, out->dtype, in->data, in->dtype, out->size);
        return TS_OK;
    }
    ts_walk walk;
    TS_TRY(ts_walk_init(&walk, (const ts_tensor *[]){out, in}, 2, false));
    return ts_walk_run(&walk, copy_patches, &walk);
}

typedef struct {
    ts_walk walk;
    ts_map_loop loop;
    const ts_map_parameters *p;
} mapping;

// A buffer, and which part of an input it holds. A scalar or a broadcast row is loaded only once.
typedef struct {
    const char *source;
    int64_t rows, width;
    ts_patch_buffer buffer;
} input_cache;

static const void *load(const mapping *m, const ts_patch *patch, int operand, input_cache *cache) {
    const ts_plane *plane = &patch->planes[operand];
    if (ts_plane_is_dense(plane, m->p->loop_in, patch->rows, patch->width))
        return plane->data;
    if (cache->source != plane->data || cache->rows != patch->rows ||
        cache->width != patch->width) {
        ts_plane dense = ts_plane_dense(&cache->buffer, m->p->loop_in, patch->width);
        ts_plane_copy(m->walk.loops, &dense, plane, patch->rows, patch->width);
        cache->source = plane->data;
        cache->rows = patch->rows;
        cache->width = patch->width;
    }
    return &cache->buffer;
}

static ts_status map_patches(void *context, int64_t begin, int64_t end) {
    const mapping *m = context;
    input_cache caches[TS_WALK_OPERANDS - 1];
    ts_patch_buffer result;
    for (int k = 0; k < TS_COUNT(caches); k++) {
        caches[k].source = NULL;
        caches[k].rows = caches[k].width = 0;
    }
    for (int64_t i = begin; i < end; i++) {
        ts_patch patch;
        const void *in[TS_COUNT(caches)];
        ts_walk_patch(&m->walk, i, &patch);
        for (int k = 1; k < TS_MIN(m->walk.count, TS_WALK_OPERANDS); k++)
            in[k - 1] = load(m, &patch, k, &caches[k - 1]);
        ts_plane *out = patch.planes,
                 buffered = ts_plane_dense(&result, m->p->loop_out, patch.width);
        bool direct = ts_plane_is_dense(out, m->p->loop_out, patch.rows, patch.width);
        m->loop(patch.rows * patch.width, direct ? out->data : buffered.data, in);
        if (!direct)
            ts_plane_copy(m->walk.loops, out, &buffered, patch.rows, patch.width);
    }
    return TS_OK;
}

static bool needs_no_cast(const ts_call *call, int count, const ts_map_parameters *p) {
    for (int i = 0; i < count; i++)
        if (call->in[i]->dtype != p->loop_in)
            return false;
    return call->out[0]->dtype == p->loop_out;
}

ts_status ts_cpu_map(const ts_call *call) {
    const ts_map_parameters *p = call->parameters;
    const ts_loops *loops = ts_cpu_loops();
    if (!loops || p->loop_in == TS_STRING)
        return loops ? ts_cpu_map_strings(call) : TS_FAILED;
    int count = ts_ops[p->op].arity;
    mapping m;
    m.loop = loops->map[p->loop_in][p->op];
    m.p = p;
    if (needs_no_cast(call, count, p) && are_small_arrays(call, count, ts_grain(1))) {
        const void *in[TS_CALL_INPUTS];
        for (int i = 0; i < count; i++)
            in[i] = call->in[i]->data;
        m.loop(call->out[0]->size, call->out[0]->data, in);
        return TS_OK;
    }
    const ts_tensor *operands[] = {call->out[0], call->in[0], call->in[1], call->in[2]};
    TS_TRY(ts_walk_init(&m.walk, operands, 1 + count, false));
    return ts_walk_run(&m.walk, map_patches, &m);
}
