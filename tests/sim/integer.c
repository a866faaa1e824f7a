// Instructions on integers, bits and predicates. A function gets operands extended to 64 bits.
#include "tests/sim/ptx.h"

#define FUNCTION(name, expression)                                                    \
    static uint64_t name(uint64_t a, uint64_t b, uint64_t c, const instruction *in) { \
        (void)a, (void)b, (void)c, (void)in;                                          \
        return expression;                                                            \
    }
#define SIGNED (in->type.kind == 's')
#define BITS in->type.bits
#define LESS(a, b) (SIGNED ? (int64_t)(a) < (int64_t)(b) : (a) < (b))

static uint64_t product(uint64_t a, uint64_t b, const instruction *in) {
    if (!(in->modifiers & WITH_HIGH))
        return a * b;
    return (uint64_t)((SIGNED ? (__uint128_t)((__int128_t)(int64_t)a * (int64_t)b)
                              : (__uint128_t)a * b) >>
                      BITS);
}

// A card gives some value for these, and does not trap.
static bool is_undefined(uint64_t b, const instruction *in) {
    return b == 0 || (SIGNED && b == UINT64_MAX);
}

static uint64_t reversed(uint64_t a, int bits) {
    uint64_t result = 0;
    for (int i = 0; i < bits; i++)
        result |= (a >> i & 1) << (bits - 1 - i);
    return result;
}

static uint64_t field(uint64_t a, uint64_t start, uint64_t length, const instruction *in) {
    if (length == 0 || (start >= BITS && !SIGNED))
        return 0;
    start = start < BITS ? start : BITS - 1U;
    return extend(a >> start, (ptx_type){in->type.kind,
                                         (uint8_t)(length < BITS - start ? length : BITS - start)});
}

static uint64_t permuted(uint64_t bytes, uint64_t selectors) {
    uint64_t result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        uint64_t byte = bytes >> 8 * (selectors & 7) & 0xff;
        result |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
}

static uint64_t funneled(uint64_t both, uint64_t count, const instruction *in) {
    count = in->modifiers & WITH_CLAMP ? count < 32 ? count : 32 : count % 32;
    return in->modifiers & WITH_LEFT ? both << count >> 32 : both >> count;
}

static uint64_t highest_bit(uint64_t a, const instruction *in) {
    a = SIGNED && (int64_t)a < 0 ? ~a : a;
    if (!a)
        return UINT32_MAX;
    return (uint64_t)(in->modifiers & WITH_SHIFT_AMOUNT ? __builtin_clzll(a) - (64 - BITS)
                                                        : 63 - __builtin_clzll(a));
}

FUNCTION(absolute, LESS(a, 0) ? -a : a)
FUNCTION(negate, -a)
FUNCTION(quotient, is_undefined(b, in) ? -a : SIGNED ? (uint64_t)((int64_t)a / (int64_t)b) : a / b)
FUNCTION(rest, is_undefined(b, in) ? b ? 0 : UINT64_MAX
               : SIGNED            ? (uint64_t)((int64_t)a % (int64_t)b)
                                   : a % b)
FUNCTION(least, LESS(a, b) ? a : b)
FUNCTION(most, LESS(a, b) ? b : a)
FUNCTION(both, a &b)
FUNCTION(either, a | b)
FUNCTION(differing, a ^ b)
FUNCTION(inverted, ~a)
FUNCTION(left, (uint32_t)b >= BITS ? 0 : a << (uint32_t)b)
FUNCTION(right, (uint32_t)b >= BITS ? SIGNED && LESS(a, 0) ? UINT64_MAX : 0
                : SIGNED            ? (uint64_t)((int64_t)a >> (uint32_t)b)
                                    : a >> (uint32_t)b)
FUNCTION(leading_zeros, (uint64_t)(a ? __builtin_clzll(a) - (64 - BITS) : BITS))
FUNCTION(ones, (uint64_t)__builtin_popcountll(a))
FUNCTION(reverse, reversed(a, BITS))
FUNCTION(extract, field(a, b & 0xff, c & 0xff, in))
FUNCTION(permute, permuted(b << 32 | a, c))
FUNCTION(funnel, funneled(b << 32 | a, c, in))
FUNCTION(find_bit, highest_bit(a, in))
FUNCTION(add, a + b)
FUNCTION(subtract, a - b)
FUNCTION(multiply, product(a, b, in))

static CUresult apply(warp *w, const instruction *in, uint32_t mask) {
    uint64_t *d = operand(w, in, 0);
    const uint64_t *a = operand(w, in, 1), *b = operand(w, in, 2), *c = operand(w, in, 3);
    const ptx_type type = in->type;
    const bool is_shift =
        in->integer == left || in->integer == right; // whose count always has 32 bits
    const int bits = type.bits << !!(in->modifiers & WITH_WIDE);
    EACH_LANE(lane, mask)
    d[lane] = low_bits(
        in->integer(extend(a[lane], type), is_shift ? b[lane] : extend(b[lane], type), c[lane], in),
        bits);
    return CUDA_SUCCESS;
}

// add, sub and mad, which may take a carry in, and give one out.
static void accumulate(warp *w, const instruction *in, uint32_t mask, bool carries_in) {
    uint64_t *d = operand(w, in, 0), *carry = w->registers[CARRY];
    const uint64_t *a = operand(w, in, 1), *b = operand(w, in, 2), *c = operand(w, in, 3);
    const int bits = in->type.bits << !!(in->modifiers & WITH_WIDE);
    const bool multiplies = in->integer == multiply, subtracts = in->integer == subtract,
               carries_out = in->modifiers & WITH_CARRY;
    EACH_LANE(lane, mask) {
        __uint128_t first =
            low_bits(multiplies ? product(extend(a[lane], in->type), extend(b[lane], in->type), in)
                                : a[lane],
                     bits);
        __uint128_t second = (__uint128_t)low_bits(multiplies ? c[lane] : b[lane], bits) +
                             (carries_in ? carry[lane] : 0);
        __uint128_t total = subtracts ? first - second : first + second;
        d[lane] = low_bits((uint64_t)total, bits);
        if (carries_out)
            carry[lane] = (uint64_t)(total >> bits) & 1;
    }
}

static CUresult sum(warp *w, const instruction *in, uint32_t mask) {
    accumulate(w, in, mask, false);
    return in->modifiers & WITH_SAT
               ? ptx_fault(w, in, 0, CUDA_ERROR_ILLEGAL_INSTRUCTION, ".sat is not simulated")
               : CUDA_SUCCESS;
}

static CUresult sum_with_carry(warp *w, const instruction *in, uint32_t mask) {
    accumulate(w, in, mask, true);
    return CUDA_SUCCESS;
}

static CUresult insert(warp *w, const instruction *in, uint32_t mask) {
    EACH_LANE(lane, mask) {
        uint64_t start = operand(w, in, 3)[lane] & 0xff, length = operand(w, in, 4)[lane] & 0xff;
        uint64_t hole = start >= 64 || length == 0
                            ? 0
                            : low_bits(UINT64_MAX, length < 64 ? (int)length : 64) << start;
        operand(w, in, 0)[lane] = low_bits((operand(w, in, 2)[lane] & ~hole) |
                                               (operand(w, in, 1)[lane] << start % 64 & hole),
                                           in->type.bits);
    }
    return CUDA_SUCCESS;
}

// With braces on the right, it packs their elements, the first lowest.
static CUresult move(warp *w, const instruction *in, uint32_t mask) {
    uint64_t *d = operand(w, in, 0);
    const int bits = in->type.bits / in->vector;
    for (int i = 0; i < in->vector; i++) {
        const uint64_t *a = operand(w, in, 1 + i);
        EACH_LANE(lane, mask)
        d[lane] = (i ? d[lane] : 0) | low_bits(a[lane], bits) << i * bits;
    }
    return CUDA_SUCCESS;
}

CUresult ptx_unpack(warp *w, const instruction *in, uint32_t mask) {
    const int bits = in->type.bits / in->vector;
    for (int i = 0; i < in->vector; i++)
        EACH_LANE(lane, mask)
    operand(w, in, i)[lane] = low_bits(operand(w, in, in->vector)[lane] >> i * bits, bits);
    return CUDA_SUCCESS;
}

static CUresult choose(warp *w, const instruction *in, uint32_t mask) {
    uint64_t *d = operand(w, in, 0);
    const uint64_t *a = operand(w, in, 1), *b = operand(w, in, 2), *c = operand(w, in, 3);
    EACH_LANE(lane, mask)
    d[lane] = low_bits(c[lane] ? a[lane] : b[lane], in->type.bits);
    return CUDA_SUCCESS;
}

// Each comparison is a set of outcomes.
static CUresult compare(warp *w, const instruction *in, uint32_t mask) {
    enum { BELOW = 1, EQUAL = 2, ABOVE = 4 };
    static const int accepted[] = {EQUAL,         BELOW | ABOVE, BELOW,
                                   BELOW | EQUAL, ABOVE,         ABOVE | EQUAL};
    uint64_t *d = operand(w, in, 0), *opposite = w->registers[in->flag];
    const uint64_t *first = operand(w, in, 1), *second = operand(w, in, 2);
    EACH_LANE(lane, mask) {
        uint64_t a = extend(first[lane], in->type), b = extend(second[lane], in->type);
        d[lane] = (accepted[in->choice] & (a == b ? EQUAL : LESS(a, b) ? BELOW : ABOVE)) != 0;
        opposite[lane] = !d[lane];
    }
    return CUDA_SUCCESS;
}

const ptx_row ptx_integer_rows[] = {{"mov", "busfp", move},
                                    {"selp", "busf", choose},
                                    {"setp", "bus", compare, .choices = "eq ne lt le gt ge"},
                                    {"add", "us", sum, add},
                                    {"sub", "us", sum, subtract},
                                    {"mad", "us", sum, multiply},
                                    {"addc", "us", sum_with_carry, add},
                                    {"subc", "us", sum_with_carry, subtract},
                                    {"madc", "us", sum_with_carry, multiply},
                                    {"mul", "us", apply, multiply},
                                    {"div", "us", apply, quotient},
                                    {"rem", "us", apply, rest},
                                    {"abs", "s", apply, absolute},
                                    {"neg", "s", apply, negate},
                                    {"min", "us", apply, least},
                                    {"max", "us", apply, most},
                                    {"and", "bp", apply, both},
                                    {"or", "bp", apply, either},
                                    {"xor", "bp", apply, differing},
                                    {"not", "bp", apply, inverted},
                                    {"shl", "b", apply, left},
                                    {"shr", "bus", apply, right},
                                    {"shf", "b", apply, funnel},
                                    {"clz", "b", apply, leading_zeros},
                                    {"popc", "b", apply, ones},
                                    {"brev", "b", apply, reverse},
                                    {"bfind", "us", apply, find_bit},
                                    {"bfe", "us", apply, extract},
                                    {"bfi", "b", insert},
                                    {"prmt", "b", apply, permute},
                                    {0}};
