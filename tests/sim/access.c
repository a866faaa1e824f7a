// Loads, stores and atomic operations, with the checks that are the simulator's purpose.
#include <inttypes.h>
#include <string.h>

#include "tests/sim/ptx.h"

typedef enum { READ, WRITE, UPDATE } intent;

static const char *const space_names[] = {"generic", "global", "shared", "local", "parameter"};

// Two warps race when both touch a byte between the same barriers, and one of them writes.
static bool races(const warp *w, uint64_t at, size_t size, intent wanted) {
    const uint32_t epoch = w->block->epoch;
    for (shared_history *h = w->block->history + at; size > 0 && wanted != UPDATE; size--, h++) {
        bool read_by_other = h->read_in == epoch && (h->several_readers || h->reader != w->number);
        if ((h->written_in == epoch && h->writer != w->number) ||
            (wanted == WRITE && read_by_other))
            return true;
        if (wanted == WRITE)
            h->written_in = epoch, h->writer = (uint8_t)w->number;
        else
            h->several_readers = read_by_other, h->read_in = epoch, h->reader = (uint8_t)w->number;
    }
    return false;
}

static char *within(char *bytes, size_t length, uint64_t at, size_t size) {
    return at < length && size <= length - at ? bytes + at : NULL;
}

static char *find(const warp *w, uint32_t lane, ptx_space space, uint64_t at, size_t size,
                  intent wanted) {
    const struct CUmod_st *m = w->block->module;
    if (space == SHARED)
        return within(w->block->shared,
                      at < DYNAMIC_SHARED ? m->shared_bytes
                                          : DYNAMIC_SHARED + w->block->dynamic_bytes,
                      at, size);
    if (space == LOCAL)
        return within(w->locals + lane * m->local_bytes, m->local_bytes, at, size);
    if (space == PARAMETERS)
        return wanted == READ
                   ? within((char *)w->block->parameters, m->kernel.parameter_bytes, at, size)
                   : NULL;
    return sim_resolve(m->context, at, size);
}

// The bytes at `base` plus the instruction's offset.
static CUresult locate(const warp *w, const instruction *in, uint32_t lane, uint64_t base,
                       intent wanted, char **bytes) {
    size_t size = (size_t)in->vector * in->type.bits / 8;
    uint64_t at = base + (uint64_t)in->offset;
    ptx_space space = in->space;
    if (space == GENERIC && at / WINDOW > GLOBAL && at / WINDOW <= PARAMETERS)
        space = (ptx_space)(at / WINDOW), at %= WINDOW;
    else if (space == SHARED)
        at = (uint32_t)at;
    const char *verb = wanted == READ ? "read" : "write";
    if (!(*bytes = find(w, lane, space, at, size, wanted)))
        return ptx_fault(w, in, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
                         "a %s %s of %zu bytes at %#" PRIx64 " is out of bounds",
                         space_names[space], verb, size, at);
    if (at & (size - 1))
        return ptx_fault(w, in, lane, CUDA_ERROR_MISALIGNED_ADDRESS,
                         "a %s of %zu bytes at %#" PRIx64 " is misaligned", verb, size, at);
    if (w->block->counts_traffic && space <= GLOBAL)
        sim_touch(at, size);
    if (space == SHARED && races(w, at, size, wanted))
        return ptx_fault(
            w, in, lane, CUDA_ERROR_LAUNCH_FAILED,
            "a shared %s at %#" PRIx64 " races with another warp: a barrier is missing", verb, at);
    return CUDA_SUCCESS;
}

// Constant sizes, so that each copy is one move.
static uint64_t get(const char *bytes, ptx_type type) {
    uint64_t value = 0;
    type.bits == 64   ? memcpy(&value, bytes, 8)
    : type.bits == 32 ? memcpy(&value, bytes, 4)
                      : memcpy(&value, bytes, type.bits / 8U);
    return extend(value, type);
}

static void put(char *bytes, uint64_t value, ptx_type type) {
    type.bits == 64   ? memcpy(bytes, &value, 8)
    : type.bits == 32 ? memcpy(bytes, &value, 4)
                      : memcpy(bytes, &value, type.bits / 8U);
}

static CUresult load(warp *w, const instruction *in, uint32_t mask) {
    const uint64_t *base = operand(w, in, in->vector);
    uint64_t *results[4], last = 0;
    const int count = in->vector;
    for (int i = 0; i < count; i++)
        results[i] = operand(w, in, i);
    char *bytes = NULL;
    EACH_LANE(lane, mask) {
        if (!bytes || base[lane] != last || in->space == LOCAL || in->space == GENERIC)
            SIM_TRY(locate(w, in, lane, last = base[lane], READ, &bytes));
        for (int i = 0; i < count; i++)
            results[i][lane] = get(bytes + i * in->type.bits / 8, in->type);
    }
    return CUDA_SUCCESS;
}

static CUresult store(warp *w, const instruction *in, uint32_t mask) {
    EACH_LANE(lane, mask) {
        char *bytes;
        SIM_TRY(locate(w, in, lane, operand(w, in, 0)[lane], WRITE, &bytes));
        for (int i = 0; i < in->vector; i++)
            put(bytes + i * in->type.bits / 8, operand(w, in, 1 + i)[lane], in->type);
    }
    return CUDA_SUCCESS;
}

static uint64_t without_subnormal(uint64_t single) {
    return single & 0x7f800000 ? single : single & 0x80000000;
}

// A float32 sum in global memory takes subnormal numbers for zero, going in and coming out.
static bool flushes(const instruction *in, uint64_t address) {
    return in->type.kind == 'f' && in->type.bits == 32 && in->space != SHARED &&
           address / WINDOW != SHARED;
}

static uint64_t updated(const instruction *in, uint64_t old, uint64_t b, uint64_t c) {
    if (in->type.kind == 'f')
        return ptx_from_real(ptx_to_real(old, in->type) + ptx_to_real(b, in->type), in->type);
    bool below = in->type.kind == 's' ? (int64_t)old < (int64_t)b : old < b;
    const uint64_t results[] = {old + b, below ? old : b, below ? b : old, old == b ? c : old, b};
    return results[in->choice];
}

static CUresult update(warp *w, const instruction *in, uint32_t mask) {
    EACH_LANE(lane, mask) {
        char *bytes;
        SIM_TRY(locate(w, in, lane, operand(w, in, 1)[lane], UPDATE, &bytes));
        uint64_t old = get(bytes, in->type), b = extend(operand(w, in, 2)[lane], in->type);
        put(bytes,
            flushes(in, operand(w, in, 1)[lane])
                ? without_subnormal(updated(in, without_subnormal(old), without_subnormal(b), 0))
                : updated(in, old, b, operand(w, in, 3)[lane]),
            in->type);
        operand(w, in, 0)[lane] = old;
    }
    return CUDA_SUCCESS;
}

static CUresult convert_address(warp *w, const instruction *in, uint32_t mask) {
    const uint64_t window = in->space == GLOBAL ? 0 : in->space * WINDOW, *a = operand(w, in, 1);
    uint64_t *d = operand(w, in, 0);
    EACH_LANE(lane, mask)
    d[lane] = in->modifiers & WITH_TO ? a[lane] - window : a[lane] + window;
    return CUDA_SUCCESS;
}

// Each of the first 8 lanes names a row of the first matrix, and so on. A lane gets two neighbours
// of row lane / 4, or with .trans of that column.
static CUresult load_matrices(warp *w, const instruction *in, uint32_t mask) {
    enum { SIDE = 8 };
    if (mask != UINT32_MAX)
        return ptx_fault(w, in, 0, CUDA_ERROR_LAUNCH_FAILED, "ldmatrix needs a whole warp");
    instruction row = *in;
    row.vector = SIDE;
    uint16_t rows[LANES][SIDE] = {0};
    for (uint32_t lane = 0; lane < (uint32_t)in->vector * SIDE; lane++) {
        char *bytes;
        SIM_TRY(locate(w, &row, lane, operand(w, in, in->vector)[lane], READ, &bytes));
        if (bytes)
            memcpy(rows[lane], bytes, sizeof rows[lane]);
    }
    for (int matrix = 0; matrix < in->vector; matrix++) {
        const int top = matrix * SIDE;
        for (int lane = 0; lane < LANES; lane++) {
            const int major = lane / 4, minor = lane % 4 * 2;
            uint64_t *result = &operand(w, in, matrix)[lane];
            if (in->modifiers & WITH_TRANSPOSE)
                *result = rows[top + minor][major] | (uint64_t)rows[top + minor + 1][major] << 16;
            else
                *result = rows[top + major][minor] | (uint64_t)rows[top + major][minor + 1] << 16;
        }
    }
    return CUDA_SUCCESS;
}

// Threads run one at a time here, so memory is always in order.
static CUresult fence(warp *w, const instruction *in, uint32_t mask) {
    (void)w, (void)in, (void)mask;
    return CUDA_SUCCESS;
}

CUresult ptx_copy_local(warp *w, const instruction *in, uint32_t mask) {
    EACH_LANE(lane, mask) {
        char *own = w->locals + lane * w->block->module->local_bytes;
        memcpy(own + operand(w, in, 0)[lane], own + operand(w, in, 1)[lane], (size_t)in->offset);
    }
    return CUDA_SUCCESS;
}

const ptx_row ptx_memory_rows[] = {{"ld", "busf", load},
                                   {"st", "busf", store},
                                   {"cvta", "u", convert_address},
                                   {"atom", "busf", update, .choices = "add min max cas exch"},
                                   {"ldmatrix", "b", load_matrices, .choices = "x1 x2 x4"},
                                   {"membar", NULL, fence, .choices = "cta gl sys"},
                                   {0}};
