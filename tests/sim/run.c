// Running a grid: a block at a time, and in it a warp at a time, each until it must wait.
//
// Lanes that branch apart go on separately. Those that are furthest back in the code run first, and
// so catch the others up.
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/ptx.h"

CUresult ptx_fault(const warp *w, const instruction *in, uint32_t lane, CUresult result,
                   const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return sim_refuse(result, "%s (line %d of the PTX, block %d, thread %d)", text, in->line,
                      (int)w->registers[BLOCK_ID][0], w->number * LANES + (int)lane);
}

// Its last operand names the lanes that take part.
static uint32_t members_of(const warp *w, const instruction *in, uint32_t mask) {
    return (uint32_t)operand(w, in, in->count - 1)[__builtin_ctz(mask)];
}

static CUresult shuffle(warp *w, const instruction *in, uint32_t mask) {
    enum { UP, DOWN, BUTTERFLY, INDEX };
    lanes given;
    memcpy(given, operand(w, in, 1), sizeof given);
    EACH_LANE(lane, mask) {
        int own = (int)lane, b = (int)(operand(w, in, 2)[lane] & 31),
            c = (int)operand(w, in, 3)[lane], segment = c >> 8 & 31;
        int bound = (own & segment) | (c & 31 & ~segment);
        const int sources[] = {own - b, own + b, own ^ b, (own & segment) | (b & ~segment)};
        bool valid = in->choice == UP ? sources[UP] >= bound : sources[in->choice] <= bound;
        int source = valid ? sources[in->choice] : own;
        if (!(members_of(w, in, mask) >> lane & 1) ||
            !((mask & members_of(w, in, mask)) >> source & 1))
            return ptx_fault(w, in, lane, CUDA_ERROR_LAUNCH_FAILED,
                             "a shuffle reads lane %d, which takes no part", source);
        operand(w, in, 0)[lane] = given[source];
        w->registers[in->flag][lane] = valid;
    }
    return CUDA_SUCCESS;
}

static CUresult trap(warp *w, const instruction *in, uint32_t mask) {
    return ptx_fault(w, in, (uint32_t)__builtin_ctz(mask), CUDA_ERROR_LAUNCH_FAILED,
                     "the kernel trapped");
}

const ptx_row ptx_control_rows[] = {
    {"bra", .flow = FLOW_BRANCH},
    {"ret", .flow = FLOW_RETURN},
    {"exit", .flow = FLOW_EXIT},
    {"trap", NULL, trap},
    {"bar", .flow = FLOW_BARRIER},
    {"barrier", .flow = FLOW_BARRIER},
    {"shfl", "b", shuffle, .choices = "up down bfly idx", FLOW_MEET},
    {0}};

static uint32_t guarded(const warp *w, const instruction *in, uint32_t mask) {
    if (in->guard == SINK)
        return mask;
    uint32_t passed = 0;
    for (int lane = 0; lane < LANES; lane++)
        passed |= (uint32_t)(w->registers[in->guard][lane] & 1) << lane;
    return mask & (in->negated ? ~passed : passed);
}

static void set_places(warp *w, uint32_t mask, int place) {
    EACH_LANE(lane, mask)
    w->places[lane] = place;
}

// The lanes that are furthest back, their place, and the next place at which others stand.
static uint32_t choose_lanes(const warp *w, int *place, int *next) {
    uint32_t chosen = 0;
    *place = *next = INT_MAX;
    EACH_LANE(lane, w->alive & ~w->at_barrier & ~w->at_meeting) {
        int own = w->places[lane];
        if (own < *place)
            *next = *place, *place = own, chosen = 0;
        else if (own > *place && own < *next)
            *next = own;
        chosen |= (uint32_t)(own == *place) << lane;
    }
    return chosen;
}

// Lanes wait at a shuffle until all its members that are alive have come.
static CUresult meet(warp *w, const instruction *in, uint32_t mask, int place) {
    EACH_LANE(lane, w->at_meeting)
    mask |= (uint32_t)(w->places[lane] == place) << lane;
    bool complete = !(members_of(w, in, mask) & w->alive & ~mask);
    w->at_meeting = complete ? w->at_meeting & ~mask : w->at_meeting | mask;
    set_places(w, mask, place + complete);
    return complete ? in->action(w, in, mask) : CUDA_SUCCESS;
}

// The lanes of `taken` leave the straight line; they already stand at the next instruction.
static CUresult redirect(warp *w, const instruction *in, uint32_t taken, int place) {
    if (in->flow == FLOW_MEET)
        return meet(w, in, taken, place);
    if (in->flow == FLOW_BRANCH)
        set_places(w, taken, in->target);
    else if (in->flow == FLOW_BARRIER)
        w->at_barrier |= taken;
    else if (in->flow == FLOW_EXIT)
        w->alive &= ~taken;
    else
        EACH_LANE(lane, taken)
    w->places[lane] = (int)operand(w, in, 0)[lane];
    return CUDA_SUCCESS;
}

static CUresult run_lanes(warp *w, uint32_t mask, int place, int limit) {
    const instruction *code = w->block->module->code;
    for (; place < limit; place++) {
        const instruction *in = &code[place];
        uint32_t active = guarded(w, in, mask);
        if (active && in->flow == FLOW_NEXT) {
            w->block->has_used_float64 |= in->type.kind == 'f' && in->type.bits == 64 && in->real;
            SIM_TRY(in->action(w, in, active));
        } else if (active == mask && in->flow == FLOW_BRANCH) {
            place = in->target - 1;
        } else if (active) {
            set_places(w, mask, place + 1);
            return redirect(w, in, active, place);
        }
    }
    set_places(w, mask, place);
    return CUDA_SUCCESS;
}

static CUresult run_warp(warp *w) {
    int place, limit;
    for (uint32_t mask; (mask = choose_lanes(w, &place, &limit));)
        SIM_TRY(run_lanes(w, mask, place, limit));
    if (!w->at_meeting)
        return CUDA_SUCCESS;
    uint32_t lane = (uint32_t)__builtin_ctz(w->at_meeting);
    return ptx_fault(w, &w->block->module->code[w->places[lane]], lane, CUDA_ERROR_LAUNCH_FAILED,
                     "a shuffle waits for lanes that never come");
}

// Lets all go on if they stand at one barrier. Sets *any if there are any.
static CUresult release(warp *warps, int count, bool *any) {
    int place = -1;
    for (warp *w = warps; w < warps + count; w++) {
        EACH_LANE(lane, w->at_barrier) {
            if (place >= 0 && w->places[lane] != place)
                return ptx_fault(w, &w->block->module->code[w->places[lane] - 1], lane,
                                 CUDA_ERROR_LAUNCH_FAILED, "threads wait at different barriers");
            place = w->places[lane];
        }
        w->at_barrier = 0;
    }
    *any = place >= 0;
    return CUDA_SUCCESS;
}

static void start_warp(warp *w, const unsigned *size, const unsigned *index) {
    unsigned left = size[0] * size[1] * size[2] - (unsigned)w->number * LANES;
    w->alive = left >= LANES ? UINT32_MAX : (1U << left) - 1;
    for (int lane = 0; lane < LANES; lane++) {
        w->places[lane] = w->block->module->kernel.start;
        for (int axis = 0; axis < 3; axis++)
            w->registers[BLOCK_ID + axis][lane] = index[axis];
    }
}

static CUresult run_block(block *b, warp *warps, int count) {
    memset(b->shared, 0xff, b->module->shared_bytes);
    if (b->dynamic_bytes)
        memset(b->shared + DYNAMIC_SHARED, 0xff, b->dynamic_bytes);
    for (bool more = true; more;) {
        b->epoch++;
        for (int i = 0; i < count; i++)
            SIM_TRY(run_warp(&warps[i]));
        SIM_TRY(release(warps, count, &more));
    }
    return CUDA_SUCCESS;
}

static void warp_init(warp *w, block *b, int number, const unsigned *grid, const unsigned *size) {
    *w = (warp){b, number, sim_new((size_t)b->module->register_count, sizeof(lanes)),
                sim_new(LANES, b->module->local_bytes + 1)};
    for (unsigned lane = 0; lane < LANES; lane++) {
        w->registers[LANE_ID][lane] = lane;
        for (unsigned axis = 0, rest = (unsigned)number * LANES + lane; axis < 3;
             rest /= size[axis++]) {
            w->registers[THREAD_ID + axis][lane] = rest % size[axis];
            w->registers[BLOCK_SIZE + axis][lane] = size[axis];
            w->registers[GRID_SIZE + axis][lane] = grid[axis];
        }
    }
}

// Blocks go from last to first, so that code which counts on their order fails.
CUresult ptx_run(CUfunction kernel, const unsigned *grid, const unsigned *size,
                 size_t dynamic_bytes, const char *parameters) {
    CUmodule m = kernel->module;
    size_t shared_bytes = dynamic_bytes ? DYNAMIC_SHARED + dynamic_bytes : m->shared_bytes;
    block b = {m, parameters, dynamic_bytes, sim_new(shared_bytes, 1),
               sim_new(shared_bytes, sizeof(shared_history))};
    b.counts_traffic = sim_is_tracing();
    b.has_broken_mma = sim_setting("TSHELL_SIM_BROKEN_MMA", 0);
    warp warps[LANES];
    int count = (int)((size[0] * size[1] * size[2] + LANES - 1) / LANES);
    for (int i = 0; i < count; i++)
        warp_init(&warps[i], &b, i, grid, size);
    CUresult result = CUDA_SUCCESS;
    for (uint64_t left = (uint64_t)grid[0] * grid[1] * grid[2];
         result == CUDA_SUCCESS && left-- > 0;) {
        const unsigned index[] = {(unsigned)(left % grid[0]), (unsigned)(left / grid[0] % grid[1]),
                                  (unsigned)(left / grid[0] / grid[1])};
        for (int i = 0; i < count; i++)
            start_warp(&warps[i], size, index);
        result = run_block(&b, warps, count);
    }
    for (int i = 0; i < count; i++) {
        free(warps[i].registers);
        free(warps[i].locals);
    }
    char name[sizeof kernel->name + 16];
    snprintf(name, sizeof name, "%s%s", kernel->name, b.has_used_float64 ? ":float64" : "");
    sim_trace("kernel", name, sim_take_traffic());
    free(b.shared);
    free(b.history);
    return result;
}
