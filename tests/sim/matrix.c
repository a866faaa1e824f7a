// The tensor cores' mma.m16n8k8 and mma.m16n8k16, from the PTX manual's tables of fragments, and
// dp4a. In those tables a lane belongs to group lane / 4, and has place lane % 4 in it.
//
// With TSHELL_SIM_BROKEN_MMA=1 the two halves of a register of A change places, which is how a
// misreading of the manual would look to a kernel on a real card.
#include <string.h>

#include "tensor/core/half.h"
#include "tests/sim/ptx.h"

enum { ROWS = 16, COLUMNS = 8, MOST_DEPTH = 16, SUMS = 4 };

static float half_of(const instruction *in, uint64_t bits, int which) {
    uint16_t half = (uint16_t)(bits >> 16 * which);
    return in->modifiers & WITH_BFLOAT ? ts_bfloat16_widen(half) : ts_float16_widen(half);
}

// The operands are the registers of D, A, B and C in turn.
static CUresult multiply(warp *w, const instruction *in, uint32_t mask) {
    const int parts = in->choice + 1; // of 8 along the depth
    const int first_a = SUMS, first_b = first_a + 2 * parts, first_c = first_b + parts;
    if (mask != UINT32_MAX || in->count != first_c + SUMS)
        return ptx_fault(w, in, 0, CUDA_ERROR_LAUNCH_FAILED,
                         "mma needs a whole warp, and the registers of its shape");
    const int swapped = w->block->has_broken_mma;
    float a[ROWS][MOST_DEPTH] = {0}, b[COLUMNS][MOST_DEPTH] = {0};
    for (int lane = 0; lane < LANES; lane++) {
        for (int half = 0; half < 2; half++) {
            const int group = lane / 4, step = lane % 4 * 2 + half;
            for (int i = 0; i < 2 * parts; i++)
                a[group + i % 2 * 8][step + i / 2 * 8] =
                    half_of(in, operand(w, in, first_a + i)[lane], half ^ swapped);
            for (int i = 0; i < parts; i++)
                b[group][step + i * 8] = half_of(in, operand(w, in, first_b + i)[lane], half);
        }
    }
    for (int i = 0; i < SUMS; i++) {
        const uint64_t *c = operand(w, in, first_c + i);
        uint64_t *d = operand(w, in, i);
        for (int lane = 0; lane < LANES; lane++) {
            const float *row = a[lane / 4 + i / 2 * 8], *column = b[lane % 4 * 2 + i % 2];
            float total = ts_float_of_bits((uint32_t)c[lane]);
            for (int step = 0; step < MOST_DEPTH; step++)
                total += row[step] * column[step];
            d[lane] = ts_float_bits(total);
        }
    }
    return CUDA_SUCCESS;
}

static CUresult dot_of_bytes(warp *w, const instruction *in, uint32_t mask) {
    const ptx_type first = {in->type.kind, 8}, second = {in->source.kind, 8};
    const uint64_t *a = operand(w, in, 1), *b = operand(w, in, 2), *c = operand(w, in, 3);
    EACH_LANE(lane, mask) {
        uint64_t total = c[lane];
        for (int shift = 0; shift < 32; shift += 8)
            total += extend(a[lane] >> shift, first) * extend(b[lane] >> shift, second);
        operand(w, in, 0)[lane] = total;
    }
    return CUDA_SUCCESS;
}

const ptx_row ptx_matrix_rows[] = {
    {"mma", "f", multiply, .choices = "m16n8k8 m16n8k16"}, {"dp4a", "us", dot_of_bytes}, {0}};
