// The template of map.c.

#if CLASS == CLASS_COMPLEX
typedef __typeof__(creal((T)0)) NAME(real);
#else
typedef T NAME(real);
#endif

// A vector maths function may differ from the scalar one in the last bit. Padding the end of an
// array to a whole vector keeps equal inputs giving equal results, wherever they stand.
static __attribute__((unused, noinline)) void NAME(padded)(ts_map_loop loop, int arity, int64_t n,
                                                           T *out, const void *const *in) {
    int64_t whole = n & -LANES;
    T tails[3][LANES], results[LANES];
    for (int k = 0; k < arity; k++)
        for (int i = 0; i < LANES; i++)
            tails[k][i] = ((const T *)in[k])[TS_MIN(whole + i, n - 1)];
    loop(whole, out, in);
    loop(LANES, results, (const void *[]){tails[0], tails[1], tails[2]});
    memcpy(out + whole, results, (size_t)(n - whole) * sizeof(T));
}

#define OP(name, arity, rule, on_bool, on_integer, on_float, on_complex, help) \
    LOOP(name, arity, rule, EXPRESSION(on_bool, on_integer, on_float, on_complex))
#define LOOP(name, arity, rule, expression)                                                 \
    TS_WHEN(                                                                                \
        TS_GIVEN(expression),                                                               \
        static void NAME(map_##name)(int64_t n, void *out, const void *const *in) {         \
            bool pads = CLASS == CLASS_FLOAT &&                                             \
                        (TS_RULE_##rule == TS_RULE_INEXACT || TS_OP_##name == TS_OP_power); \
            if (pads && n % LANES) {                                                        \
                NAME(padded)(NAME(map_##name), arity, n, out, in);                          \
                return;                                                                     \
            }                                                                               \
            RESULT_##rule *results = out;                                                   \
            const T *first = in[0], *second = in[(arity) > 1], *third = in[(arity)-1];      \
            int64_t count = pads ? n & -LANES : n;                                          \
            SIMD for (int64_t i = 0; i < count; i++) {                                      \
                __attribute__((unused)) T a = first[i], b = second[i], c = third[i];        \
                results[i] = (RESULT_##rule)(expression);                                   \
            }                                                                               \
        })
#include "tensor/ops/ops.def"
#undef LOOP

#define LOOP(name, arity, rule, expression) \
    TS_WHEN(TS_GIVEN(expression), [TS_OP_##name] = NAME(map_##name), )
static const ts_map_loop NAME(table)[TS_OP_COUNT] = {
#include "tensor/ops/ops.def"
};
#undef LOOP
#undef OP
