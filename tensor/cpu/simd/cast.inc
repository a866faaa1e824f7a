// The template of cast.c: from T to every native dtype.

// C leaves a float out of an integer's range undefined. This gives what x86 does, and so NumPy: the
// least integer of the width converted through, which narrower types then wrap.
#if CLASS >= CLASS_FLOAT
#define REAL_PART (__real__ a)
#define VIA_32 (int32_t)((REAL_PART >= -0x1p31F) & (REAL_PART < 0x1p31F) ? REAL_PART : -0x1p31F)
#define VIA_64 (int64_t)((REAL_PART >= -0x1p63F) & (REAL_PART < 0x1p63F) ? REAL_PART : -0x1p63F)
#define UNSIGNED_64 \
    REAL_PART >= 0x1p63F && REAL_PART < 0x1p64F ? (uint64_t)REAL_PART : (uint64_t)VIA_64
#else
#define VIA_32 a
#define VIA_64 a
#define UNSIGNED_64 a
#endif

// clang-format off
#define TARGETS(X)                                                                                 \
    X(BOOL, uint8_t, a != 0)                                                                       \
    X(INT8, int8_t, VIA_32) X(INT16, int16_t, VIA_32) X(INT32, int32_t, VIA_32)                    \
    X(INT64, int64_t, VIA_64)                                                                      \
    X(UINT8, uint8_t, VIA_32) X(UINT16, uint16_t, VIA_32) X(UINT32, uint32_t, VIA_64)              \
    X(UINT64, uint64_t, UNSIGNED_64)                                                               \
    X(FLOAT32, float, a) X(FLOAT64, double, a)                                                     \
    X(COMPLEX64, float _Complex, a) X(COMPLEX128, double _Complex, a)
// clang-format on

#define LOOP(dtype, type, expression)                                    \
    static void NAME(to_##dtype)(int64_t n, void *out, const void *in) { \
        SIMD for (int64_t i = 0; i < n; i++) {                           \
            T a = ((const T *)in)[i];                                    \
            ((type *)out)[i] = (type)(expression);                       \
        }                                                                \
    }
TARGETS(LOOP)
#undef LOOP

#define ENTRY(dtype, type, expression) [TS_##dtype] = NAME(to_##dtype),
#define IS_FLOAT32 (CLASS == CLASS_FLOAT && sizeof(T) == 4)
static const ts_cast_loop NAME(from)[TS_BFLOAT16 + 1] = {
    [TS_FLOAT16] = IS_FLOAT32 ? narrow_float16 : NULL,
    [TS_BFLOAT16] = IS_FLOAT32 ? narrow_bfloat16 : NULL,
    TARGETS(ENTRY)};

#undef VIA_32
#undef VIA_64
#undef UNSIGNED_64
