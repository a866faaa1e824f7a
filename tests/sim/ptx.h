// A PTX module, decoded for the interpreter.
//
// PTX from NVRTC has no recursion, so every register and every local variable of every function
// gets one place for each thread, and a call is a jump.
#ifndef SIM_PTX_H
#define SIM_PTX_H

#include "tests/sim/sim.h"

enum { LANES = 32, MOST_OPERANDS = 14 };

// Where dynamic shared memory starts, which is past the most that a kernel may declare.
enum { DYNAMIC_SHARED = 48 << 10 };

// A register of each thread of a warp. An instruction reads only as many bits as its type has.
typedef uint64_t lanes[LANES];

typedef struct {
    char kind; // 'b', 'u', 's', 'f', or 'p' for a predicate; 0 for none
    uint8_t bits;
} ptx_type;

typedef enum { GENERIC, GLOBAL, SHARED, LOCAL, PARAMETERS } ptx_space;

// The generic address of each space but the global one starts at a multiple of this.
#define WINDOW (UINT64_C(1) << 60)

// The first registers. The sink takes results that are not wanted.
enum {
    SINK,
    CARRY,
    LANE_ID,
    THREAD_ID,
    BLOCK_SIZE = THREAD_ID + 3,
    BLOCK_ID = BLOCK_SIZE + 3,
    GRID_SIZE = BLOCK_ID + 3,
    FIXED_REGISTERS = GRID_SIZE + 3
};

// Modifiers that need no more than a bit.
enum {
    WITH_FTZ = 1,
    WITH_SAT = 2,
    WITH_HIGH = 4,
    WITH_WIDE = 8,
    WITH_CARRY = 16,
    WITH_TO = 32,
    WITH_INTEGRAL = 64,
    WITH_LEFT = 128,
    WITH_CLAMP = 256,
    WITH_APPROX = 512,
    WITH_SHIFT_AMOUNT = 1024,
    WITH_TRANSPOSE = 2048,
    WITH_BFLOAT = 4096,
};

typedef struct warp warp;
typedef struct instruction instruction;

// Acts on the lanes of `mask`.
typedef CUresult (*ptx_action)(warp *w, const instruction *in, uint32_t mask);

// What the scheduler must do besides the action.
typedef enum { FLOW_NEXT, FLOW_BRANCH, FLOW_RETURN, FLOW_EXIT, FLOW_BARRIER, FLOW_MEET } ptx_flow;

struct instruction {
    ptx_action action;
    ptx_flow flow;
    union {
        uint64_t (*integer)(uint64_t a, uint64_t b, uint64_t c, const instruction *in);
        double (*real)(double a, double b, double c);
    };
    ptx_type type, source; // `source` is the second type, if it has two
    ptx_space space;
    int modifiers, rounding;
    int choice;                  // a comparison, a mode or an atomic operation
    int vector;                  // the elements of its operand in braces, or 1
    int guard;                   // a register, or SINK
    bool negated;                // the guard
    int count;                   // of operands; those in braces count each
    int operands[MOST_OPERANDS]; // a register, or -1 - n for constant n
    int flag;                    // the predicate after a `|`, or SINK
    int64_t offset;              // of an address
    int target;                  // of a branch
    int line;
};

struct CUmod_st {
    CUmodule next;
    CUcontext context;
    instruction *code;
    lanes *constants;
    int code_count, constant_count, register_count;
    size_t shared_bytes, local_bytes, code_bytes;
    struct CUfunc_st {
        CUmodule module;
        char name[64];
        int start;
        size_t parameter_bytes;
        long most_threads;
        size_t allowed_shared_bytes; // dynamic ones, or 0 until cuFuncSetAttribute
    } kernel;                        // a module has just one
};

CUresult ptx_parse(CUmodule module, const char *text);

// Sets up an instruction from its name and modifiers, such as "ld.global.v2.f32". False if any part
// is not known.
bool ptx_decode(const char *text, size_t length, instruction *in);
ptx_type ptx_type_named(const char *name, size_t length);

// What was last done to a byte of shared memory, for finding races.
typedef struct {
    uint32_t written_in, read_in; // the block's epoch
    uint8_t writer, reader;       // a warp's number
    bool several_readers;
} shared_history;

typedef struct {
    CUmodule module;
    const char *parameters;
    size_t dynamic_bytes;
    char *shared;
    shared_history *history;
    uint32_t epoch; // goes up at each barrier
    bool counts_traffic, has_broken_mma;
    bool has_used_float64;
} block;

struct warp {
    block *block;
    int number;
    lanes *registers;
    char *locals; // of each lane in turn
    int places[LANES];
    uint32_t alive, at_barrier, at_meeting;
};

static inline uint64_t *operand(const warp *w, const instruction *in, int index) {
    int at = index < in->count ? in->operands[index] : SINK;
    return at >= 0 ? w->registers[at] : w->block->module->constants[-1 - at];
}

#define EACH_LANE(lane, mask)                                                                   \
    for (uint32_t rest_ = (mask), lane; rest_ && (lane = (uint32_t)__builtin_ctz(rest_), true); \
         rest_ &= rest_ - 1)

static inline uint64_t low_bits(uint64_t value, int bits) {
    return value << (64 - bits) >> (64 - bits);
}

// To 64 bits, with the sign if the type has one.
static inline uint64_t extend(uint64_t value, ptx_type type) {
    return type.kind == 's' ? (uint64_t)((int64_t)(value << (64 - type.bits)) >> (64 - type.bits))
                            : low_bits(value, type.bits);
}

double ptx_to_real(uint64_t bits, ptx_type type);
uint64_t ptx_from_real(double value, ptx_type type);

// Explains a fault of a running kernel.
CUresult ptx_fault(const warp *w, const instruction *in, uint32_t lane, CUresult result,
                   const char *format, ...) __attribute__((format(printf, 5, 6)));

// A row of an instruction table. `choices` lists, between spaces, the modifiers that set `choice`.
typedef struct {
    const char *name;
    const char *kinds; // of the types that it takes; NULL if it takes none
    ptx_action action;
    uint64_t (*integer)(uint64_t a, uint64_t b, uint64_t c, const instruction *in);
    double (*real)(double a, double b, double c);
    const char *choices;
    ptx_flow flow;
} ptx_row;

// Each ends with an empty row.
extern const ptx_row ptx_integer_rows[], ptx_real_rows[], ptx_memory_rows[], ptx_control_rows[],
    ptx_matrix_rows[];

// For calls: copies `offset` bytes of local memory, to the first operand from the second.
CUresult ptx_copy_local(warp *w, const instruction *in, uint32_t mask);

// Moves braces' elements out of one register: the reverse of `mov` with braces on its right.
CUresult ptx_unpack(warp *w, const instruction *in, uint32_t mask);

// Runs a whole grid.
CUresult ptx_run(CUfunction kernel, const unsigned *grid, const unsigned *size,
                 size_t dynamic_bytes, const char *parameters);

#endif
