// What the source of a fused chain is written in: see tensor/fuse/fused.c.

// Left to itself, the assembler spills a few registers of a long chain to fit one more block.
#undef BOUNDS
#define BOUNDS __launch_bounds__(TS_GPU_BLOCK, 3)

template <class A> inline A number(const ts_gpu_chain &p, int input) {
    A value;
    memcpy(&value, p.numbers[input], sizeof value);
    return value;
}

template <class A> inline A element(const ts_gpu_chain &p, int input, int64 offset) {
    return ((const A *)p.numbers[input][0])[offset];
}

// The offset of strided input number N. Each nest has the result and three of them.
template <int N> inline int64 place(const ts_gpu_chain &p, int64 index) {
    int64 offsets[TS_GPU_OPERANDS];
    seek<TS_GPU_OPERANDS>(p.nests[N / 3], index, offsets);
    return offsets[N % 3 + 1];
}

inline float rounded_product(float a, float b) {
    return __fmul_rn(a, b);
}

inline double rounded_product(double a, double b) {
    return __dmul_rn(a, b);
}

template <class Loop> struct operands { computed<Loop> items[3]; };

template <class Loop, class... A> inline operands<Loop> operands_of(A... given) {
    return {{widen(convert<Loop>(given))...}};
}

#define STEP(Out, name, Loop, Result, expression, ...)                      \
    Out name;                                                               \
    {                                                                       \
        typedef computed<Loop> T;                                           \
        const operands<Loop> given = operands_of<Loop>(__VA_ARGS__);        \
        const T a = given.items[0], b = given.items[1], c = given.items[2]; \
        name = convert<Out>(convert<Result>((computed<Result>)expression)); \
    }
