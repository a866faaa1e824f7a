// A loop for each row of ops.def and each dtype that the row is defined on.
#include "tensor/cpu/simd/maths.h"

// A multiple of every vector's length, in floats.
enum { LANES = 16 };

#define EXPRESSION(...) FIELD(CLASS, __VA_ARGS__, ~)

#define RESULT_SAME T
#define RESULT_NUMBER T
#define RESULT_INEXACT T
#define RESULT_DIVIDE T
#define RESULT_SELECT T
#define RESULT_LOGIC T
#define RESULT_COMPARE uint8_t
#define RESULT_REAL NAME(real)

#define TEMPLATE "tensor/cpu/simd/map.inc"
#include "tensor/cpu/simd/each_type.h"

const ts_map_loop *const ts_simd_map[] = {EACH_NATIVE(table)};
